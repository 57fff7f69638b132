#include "graph/tensors/element.h"

#include <array>
#include <bit>
#include <cmath>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

/// Rounds to the nearest 16-bit IEEE-style float with the given fraction width, ties to even. Going through
/// float32 would round twice.
template <int FractionBits>
std::uint16_t round_to_16_bits(double value) {
  constexpr int bias = (1 << (14 - FractionBits)) - 1;
  constexpr std::uint64_t infinity = std::uint64_t{2 * bias + 1} << FractionBits;
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t sign = (bits >> 63) << 15;
  if (std::isnan(value)) return sign | infinity | (1U << (FractionBits - 1));

  const int exponent = static_cast<int>((bits >> 52) & 0x7ff) - 1023 + bias;
  const int dropped = 52 - FractionBits + std::max(1 - exponent, 0);
  if (dropped > 54) return sign;
  const std::uint64_t significand = (bits & ((std::uint64_t{1} << 52) - 1)) | (std::uint64_t{1} << 52);
  const std::uint64_t odd = (significand >> dropped) & 1;
  const std::uint64_t rounded = (significand + (std::uint64_t{1} << (dropped - 1)) - 1 + odd) >> dropped;
  // The significand's leading one, and any carry out of it, add to the exponent field.
  const std::uint64_t magnitude = (static_cast<std::uint64_t>(std::max(exponent - 1, 0)) << FractionBits) + rounded;
  return sign | std::min(magnitude, infinity);
}

template <class T>
Tensor tensor_from(DataType type, Shape shape, const std::vector<T>& values) {
  Tensor tensor(type, std::move(shape));
  if (tensor.size() != std::ssize(values))
    invalid("{} values do not fill {}", values.size(), to_string(tensor.shape()));
  std::ranges::copy(values, tensor.elements<T>().begin());
  return tensor;
}

template <class T>
std::vector<T> vector_from(const Tensor& tensor) {
  const std::span<const T> elements = tensor.elements<T>();
  return {elements.begin(), elements.end()};
}

}  // namespace

Float16 Float16::nearest(double value) { return {round_to_16_bits<10>(value)}; }

float Float16::value() const {
  const std::uint32_t shifted = (bits & 0x7fffU) << 13;
  const bool finite = (bits & 0x7c00U) != 0x7c00U;
  const float magnitude =
      finite ? std::bit_cast<float>(shifted) * 0x1p112F : std::bit_cast<float>(shifted | 0x7f800000U);
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

BFloat16 BFloat16::nearest(double value) { return {round_to_16_bits<7>(value)}; }

float BFloat16::value() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

std::string_view to_string(DataType type) {
  constexpr std::array names{"bool",   "int8",   "int16",   "int32",    "int64",   "uint8",  "uint16",
                             "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};
  return names.at(static_cast<std::size_t>(type));
}

std::int64_t size_of(DataType type) {
  return visit_type(type, [](auto element) -> std::int64_t { return sizeof element; });
}

bool is_floating(DataType type) {
  return is_short_floating(type) || type == DataType::float32 || type == DataType::float64;
}

Tensor make_tensor(DataType type, Shape shape, const std::vector<double>& values) {
  return tensor_from(DataType::float64, std::move(shape), values).cast(type);
}

Tensor make_integers(Shape shape, const std::vector<std::int64_t>& values) {
  return tensor_from(DataType::int64, std::move(shape), values);
}

std::vector<double> to_doubles(const Tensor& tensor) { return vector_from<double>(tensor.cast(DataType::float64)); }

std::vector<std::int64_t> to_integers(const Tensor& tensor) {
  return vector_from<std::int64_t>(tensor.cast(DataType::int64));
}

}  // namespace inferfuse
