// The primitives of expressions, on tiles.

#include <cmath>

#include "kernels/cpu/simd/bytes.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

Vector truth(Integers mask) { return mask ? splat(1) : Vector{}; }

/// For the rarer functions, which the C library computes one element at a time.
template <float (*function)(float)>
void map_scalars(const std::array<Source, 3>& arguments, Tile result, Extent extent) {
  const Source x = arguments[0];
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    for (std::int64_t column = 0; column < extent.columns; ++column) {
      result.data[row * result.stride + column] = function(x.data[row * x.stride + column * x.step]);
    }
  }
}

template <float (*function)(float, float)>
Vector by_lane(Vector a, Vector b) {
  for (int lane = 0; lane < lanes; ++lane) a[lane] = function(a[lane], b[lane]);
  return a;
}

// clang-format off
Vector plus(Vector a, Vector b) { return a + b; }
Vector subtract(Vector a, Vector b) { return a - b; }
Vector times(Vector a, Vector b) { return a * b; }
Vector divide(Vector a, Vector b) { return a / b; }
Vector negate(Vector x) { return -x; }
Vector ceil(Vector x) { return -floor(-x); }
Vector choose(Vector condition, Vector a, Vector b) { return condition != 0 ? a : b; }
Vector equal(Vector a, Vector b) { return truth(a == b); }
Vector differs(Vector a, Vector b) { return truth(a != b); }
Vector less(Vector a, Vector b) { return truth(a < b); }
Vector less_equal(Vector a, Vector b) { return truth(a <= b); }
Vector is_zero(Vector x) { return truth(x == 0); }
Vector is_not_zero(Vector x) { return truth(x != 0); }

Vector multiply_add(Vector x, Vector a, Vector b) { return x * a + b; }
Vector cube(Vector x) { return x * x * x; }
Vector leaky_relu(Vector x, Vector a) { return x < 0 ? x * a : x; }
Vector swish(Vector x) { return x / (1 + exp_term(-x)); }
Vector hard_swish(Vector x, Vector a, Vector b) { return x * clamp(x * a + b, 0, 1); }
Vector hard_swish_of_six(Vector x) { return x * clamp(x + 3, 0, 6) * (1.0F / 6); }
Vector gelu(Vector x) {
  const Vector t = clamp(x * (std::numbers::sqrt2_v<float> / 2), -erf_limit, erf_limit);
  return x * clamp(t * 0.5F * erf_ratio(t * t) + 0.5F, 0, 1);
}

Vector twice_gelu(Vector x) { return gelu(x) * 2; }

Map find_cast(DataType type) {
  switch (type) {
    case DataType::boolean: return map<is_not_zero>;
    case DataType::int8: return map<to_integer<std::int8_t>>;
    case DataType::int16: return map<to_integer<std::int16_t>>;
    case DataType::uint8: return map<to_integer<std::uint8_t>>;
    case DataType::uint16: return map<to_integer<std::uint16_t>>;
    case DataType::float16:
    case DataType::bfloat16: return find_rounding(type);
    default: return nullptr;
  }
}

}  // namespace

Map find_idiom(Idiom idiom) {
  switch (idiom) {
    case Idiom::multiply_add: return map<multiply_add>;
    case Idiom::dequantise: return map<dequantise>;
    case Idiom::cube: return map<cube>;
    case Idiom::leaky_relu: return map<leaky_relu>;
    case Idiom::swish: return map<swish>;
    case Idiom::hard_swish: return map<hard_swish>;
    case Idiom::hard_swish_of_six: return map<hard_swish_of_six>;
    case Idiom::gelu: return map<gelu>;
    case Idiom::twice_gelu: return map<twice_gelu>;
    case Idiom::quantise_int8: return map<quantise<std::int8_t>>;
    case Idiom::quantise_uint8: return map<quantise<std::uint8_t>>;
    case Idiom::rescale_int8: return map<rescale<std::int8_t>>;
    case Idiom::rescale_uint8: return map<rescale<std::uint8_t>>;
  }
  return nullptr;
}

Map find_map(Primitive primitive, DataType type) {
  const bool logical = type == DataType::boolean;
  switch (primitive) {
    case Primitive::cast: return find_cast(type);
    case Primitive::select: return map<choose>;
    case Primitive::add: return map<plus>;
    case Primitive::sub: return map<subtract>;
    case Primitive::mul: return map<times>;
    case Primitive::div: return map<divide>;
    case Primitive::rem: return map<by_lane<fmodf>>;
    case Primitive::pow: return map<by_lane<powf>>;
    case Primitive::min: return map<minimum>;
    case Primitive::max: return map<maximum>;
    case Primitive::neg: return map<negate>;
    case Primitive::abs: return map<abs>;
    case Primitive::floor: return map<floor>;
    case Primitive::ceil: return map<ceil>;
    case Primitive::round: return map<round>;
    case Primitive::sqrt: return map<sqrt>;
    case Primitive::exp: return map<exp>;
    case Primitive::sigmoid: return map<sigmoid>;
    case Primitive::erf: return map<erf>;
    case Primitive::tanh: return map<tanh>;
    case Primitive::expm1: return map_scalars<expm1f>;
    case Primitive::log: return map_scalars<logf>;
    case Primitive::log1p: return map_scalars<log1pf>;
    case Primitive::sin: return map<sine<0>>;
    case Primitive::cos: return map<sine<1>>;
    case Primitive::tan: return map_scalars<tanf>;
    case Primitive::asin: return map_scalars<asinf>;
    case Primitive::acos: return map_scalars<acosf>;
    case Primitive::atan: return map_scalars<atanf>;
    case Primitive::sinh: return map_scalars<sinhf>;
    case Primitive::cosh: return map_scalars<coshf>;
    case Primitive::asinh: return map_scalars<asinhf>;
    case Primitive::acosh: return map_scalars<acoshf>;
    case Primitive::atanh: return map_scalars<atanhf>;
    case Primitive::equal: return map<equal>;
    case Primitive::less: return map<less>;
    case Primitive::less_equal: return map<less_equal>;
    case Primitive::bit_and: return logical ? map<minimum> : nullptr;
    case Primitive::bit_or: return logical ? map<maximum> : nullptr;
    case Primitive::bit_xor: return logical ? map<differs> : nullptr;
    case Primitive::bit_not: return logical ? map<is_zero> : nullptr;
    default: return nullptr;
  }
}
// clang-format on

[[gnu::flatten]] void look_up(const std::array<Source, 3>& arguments, Tile result, Extent extent) {
  // As a copy, the table cannot be what is stored to, and may stay in registers.
  std::array<float, 256> table;
  std::memcpy(table.data(), arguments[1].data, sizeof table);
  fill_tile(result, extent, [&, x = arguments[0]](const auto& read) {
    return entries<256>(table.data(), __builtin_convertvector(read(x), Integers));
  });
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
