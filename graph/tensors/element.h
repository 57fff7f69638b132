// The C++ types that stand for each DataType, and the conversions between them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <type_traits>
#include <vector>

#include "inferfuse/tensor.h"

namespace inferfuse {

struct Float16 {
  std::uint16_t bits;

  static Float16 nearest(double value);
  float value() const;
};

struct BFloat16 {
  std::uint16_t bits;

  static BFloat16 nearest(double value);
  float value() const;
};

template <class T>
constexpr bool is_short_float = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// Whether the type is float16 or bfloat16.
constexpr bool is_short_floating(DataType type) { return type == DataType::float16 || type == DataType::bfloat16; }

/// Calls `visitor` with a zero of the C++ type that stands for `type`.
template <class Visitor>
decltype(auto) visit_type(DataType type, const Visitor& visitor) {
  // clang-format off
  switch (type) {
    case DataType::boolean: return visitor(bool{});
    case DataType::int8: return visitor(std::int8_t{});
    case DataType::int16: return visitor(std::int16_t{});
    case DataType::int32: return visitor(std::int32_t{});
    case DataType::int64: return visitor(std::int64_t{});
    case DataType::uint8: return visitor(std::uint8_t{});
    case DataType::uint16: return visitor(std::uint16_t{});
    case DataType::uint32: return visitor(std::uint32_t{});
    case DataType::uint64: return visitor(std::uint64_t{});
    case DataType::float16: return visitor(Float16{});
    case DataType::bfloat16: return visitor(BFloat16{});
    case DataType::float32: return visitor(float{});
    case DataType::float64: break;
  }
  // clang-format on
  return visitor(double{});
}

/// Converts one element by the rules of Tensor::cast.
template <class To, class From>
To convert(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (is_short_float<From>) {
    return convert<To>(x.value());
  } else if constexpr (is_short_float<To>) {
    return To::nearest(static_cast<double>(x));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    if (x > static_cast<From>(Limits::min())) return static_cast<To>(x);
    return x <= static_cast<From>(Limits::min()) ? Limits::min() : To{};
  } else {
    return static_cast<To>(x);
  }
}

/// A tensor of `type` whose elements are `values`, converted.
Tensor make_tensor(DataType type, Shape shape, const std::vector<double>& values);
/// An int64 tensor.
Tensor make_integers(Shape shape, const std::vector<std::int64_t>& values);

std::vector<double> to_doubles(const Tensor& tensor);
std::vector<std::int64_t> to_integers(const Tensor& tensor);

}  // namespace inferfuse
