#include "importers/onnx/file/narrow_type.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse::importer {
namespace {

using enum DataType;
using enum NarrowType::Extras;

constexpr auto table = std::to_array<NarrowType>({
    {17, 8, float32, -448, 448, 3, 7, nan_at_top},               // float8e4m3fn
    {18, 8, float32, -240, 240, 3, 8, nan_for_minus_zero},       // float8e4m3fnuz
    {19, 8, float32, -57344, 57344, 2, 15, ieee},                // float8e5m2
    {20, 8, float32, -57344, 57344, 2, 16, nan_for_minus_zero},  // float8e5m2fnuz
    {21, 4, uint8, 0, 15},                                       // uint4
    {22, 4, int8, -8, 7},                                        // int4
    {23, 4, float32, -6, 6, 1, 1},                               // float4e2m1
    {25, 2, uint8, 0, 3},                                        // uint2
    {26, 2, int8, -2, 1},                                        // int2
});

/// The recipe of a narrow constant.
struct Decode final : Operator {
  const NarrowType* type;
  Shape shape;

  Decode(const NarrowType& stored, Shape of_result) : type(&stored), shape(std::move(of_result)) {}

  std::string_view name() const override { return "decode"; }
  std::string attributes() const override { return fmt::format("type={}, shape={}", type->number, to_string(shape)); }
  std::vector<SizedType> infer(SizedTypes /*inputs*/) const override { return {{type->holder, shape}}; }

  std::vector<Tensor> evaluate(Tensors inputs) const override {
    Tensor result(type->holder, shape);
    const std::uint8_t* bytes = inputs[0].elements<std::uint8_t>().data();
    const auto fill = [&, bits = type->bits]<class T>(std::span<T> elements) {
      std::array<T, 256> values{};
      for (unsigned code = 0; code < 1U << bits; ++code) values.at(code) = static_cast<T>(type->decode(code));
      for (std::size_t bit = 0; T & element : elements) {
        element = values[bytes[bit / 8] >> bit % 8 & ((1U << bits) - 1)];
        bit += bits;
      }
    };
    if (type->holder == float32) fill(result.elements<float>());
    if (type->holder == int8) fill(result.elements<std::int8_t>());
    if (type->holder == uint8) fill(result.elements<std::uint8_t>());
    return {result};
  }
};

}  // namespace

double NarrowType::decode(unsigned code) const {
  const unsigned sign = 1U << (bits - 1);
  if (holder != float32) return holder == int8 && code >= sign ? code - 2.0 * sign : code;
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  if (extras == nan_for_minus_zero && code == sign) return nan;
  const unsigned leading_one = 1U << mantissa_bits;
  const unsigned mantissa = code % leading_one;
  const auto exponent = static_cast<int>(code % sign / leading_one);
  double magnitude = std::ldexp(exponent > 0 ? leading_one + mantissa : mantissa,
                                std::max(exponent, 1) - exponent_bias - mantissa_bits);
  if (magnitude > highest) magnitude = extras == ieee && mantissa == 0 ? std::numeric_limits<double>::infinity() : nan;
  return code >= sign ? -magnitude : magnitude;
}

std::span<const NarrowType> narrow_types() { return table; }

const NarrowType* find_narrow_type(std::int64_t number) {
  const auto* found = std::ranges::find(table, number, &NarrowType::number);
  return found != table.end() ? found : nullptr;
}

Constant narrow_constant(const NarrowType& type, const Shape& shape, Constant bytes) {
  // Work on a single byte is folded at once, which would lose the recipe, and the type with it.
  if (element_count(bytes.type().shape) < 2) {
    std::vector<double> padded = to_doubles(bytes.value());
    padded.resize(2);
    bytes = Constant(make_tensor(uint8, {2}, padded));
  }
  return Constant::fold(std::make_shared<Decode>(type, shape), {std::move(bytes)})[0];
}

const NarrowType* narrow_type_of(const Constant& constant) {
  const auto* decode = dynamic_cast<const Decode*>(constant.recipe().get());
  return decode != nullptr ? decode->type : nullptr;
}

}  // namespace inferfuse::importer
