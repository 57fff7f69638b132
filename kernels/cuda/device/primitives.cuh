// One function for each Primitive of graph/expressions/expression.h, which says what they mean. Generated formulas call
// these.
#pragma once

#include "kernels/cuda/device/convert.cuh"

namespace inferfuse::primitive {

/// Integer arithmetic wraps, which C++ promises only for unsigned types.
template <class T>
using Wrapping = If<is_float<T>, T, If<sizeof(T) == 8, uint64, uint32>>;

// clang-format off
template <class To, class From> __forceinline__ Wide<To> cast(From x) { return convert<Wide<To>>(convert<To>(x)); }
template <class T> __forceinline__ T select(bool condition, T a, T b) { return condition ? a : b; }
template <class T> __forceinline__ T add(T a, T b) { return Wrapping<T>(a) + Wrapping<T>(b); }
template <class T> __forceinline__ T sub(T a, T b) { return Wrapping<T>(a) - Wrapping<T>(b); }
template <class T> __forceinline__ T mul(T a, T b) { return Wrapping<T>(a) * Wrapping<T>(b); }
template <class T> __forceinline__ T neg(T a) { return -Wrapping<T>(a); }
template <class T> __forceinline__ T min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> __forceinline__ T max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __forceinline__ bool equal(T a, T b) { return a == b; }
template <class T> __forceinline__ bool less(T a, T b) { return a < b; }
template <class T> __forceinline__ bool less_equal(T a, T b) { return a <= b; }
template <class T> __forceinline__ T bit_and(T a, T b) { return a & b; }
template <class T> __forceinline__ T bit_or(T a, T b) { return a | b; }
template <class T> __forceinline__ T bit_xor(T a, T b) { return a ^ b; }
template <class T> __forceinline__ T bit_not(T a) { return is_same<T, bool> ? T(!a) : T(~Wrapping<T>(a)); }
template <class T> __forceinline__ T shift_left(T a, T b) { return uint64(b) < 64 ? uint64(a) << b : 0; }
template <class T> __forceinline__ T shift_right(T a, T b) { return uint64(b) < 8 * sizeof(T) ? T(a >> b) : T(a < T(0) ? -1 : 0); }
template <class T> __forceinline__ T round(T a) { return ::rint(a); }
template <class T> __forceinline__ T sigmoid(T a) { return 1 / (1 + ::exp(-a)); }
// clang-format on

using ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atanh, ::ceil, ::cos, ::cosh, ::erf, ::exp, ::expm1, ::floor, ::log,
    ::log1p, ::sin, ::sinh, ::sqrt, ::tan, ::tanh;

__forceinline__ float min(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
#else
  a = a != a || b != b ? a + b : fminf(a, b);
#endif
  return a;
}

__forceinline__ float max(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
#else
  a = a != a || b != b ? a + b : fmaxf(a, b);
#endif
  return a;
}

#if __CUDA_ARCH__ >= 890
// The upper byte must be zero: where codes are packed, CUDA 13.0's assembler drops the mask that would clear it.
__forceinline__ uint8 e4m3_code(float a) {
  uint16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(a));
  return pair;
}

__forceinline__ uint8 e5m2_code(float a) {
  uint16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(a));
  return pair;
}
#endif

template <class T>
__forceinline__ T abs(T a) {
  if constexpr (is_float<T>) {
    return ::fabs(a);
  } else {
    return a > T(0) ? a : neg(a);
  }
}

template <class T>
__forceinline__ T div(T a, T b) {
  if constexpr (is_float<T>) {
    return a / b;
  } else {
    return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? neg(a) : T(a / b);
  }
}

template <class T>
__forceinline__ T rem(T a, T b) {
  if constexpr (is_float<T>) {
    return ::fmod(a, b);
  } else {
    return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
  }
}

template <class T>
__forceinline__ T pow(T base, T exponent) {
  if constexpr (is_float<T>) {
    // A literal exponent makes this a choice at compile time.
    return exponent == 2 ? base * base : exponent == 3 ? base * base * base : ::pow(base, exponent);
  } else {
    if (exponent < T(0) && base != T(1) && base != T(-1)) return 0;
    T result = 1;
    for (uint64 rest = exponent; rest != 0; rest >>= 1, base = mul(base, base)) {
      if (rest & 1) result = mul(result, base);
    }
    return result;
  }
}

/// Cheaper forms for results that are rounded to 16 bits anyway. Their error is around 1e-6.
namespace coarse {

__forceinline__ float reciprocal(float a) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

__forceinline__ float exp2(float a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

constexpr float log2_e = 1.44269504f;

__forceinline__ float exp(float a) { return exp2(a * log2_e); }
__forceinline__ float sigmoid(float a) { return reciprocal(1 + exp2(a * -log2_e)); }

/// A minimax fit of log2(erfc(x)) for x >= 0, with an absolute error of 6e-7 in erf.
__forceinline__ float erf(float a) {
  const float x = ::fabs(a);
  const float fit = (((-0.0029441582f * x + 0.029590044f) * x - 0.14866564f) * x - 0.91850936f) * x - 1.6278890f;
  return ::copysign(1 - exp2(fit * x), a);
}

/// x * sigmoid(x) by one special function instead of two, whose rate would bound the kernel. The error is absolute,
/// about 1e-5 of |x|.
__forceinline__ float swish(float x) {
  const float half = 0.5f * x;
  float slope;
  asm("tanh.approx.f32 %0, %1;" : "=f"(slope) : "f"(half));
  return fmaf(half, slope, half);
}

/// Once or twice (x + |x| - |x| * erfc(|x| / sqrt(2))) / 2, by the same fit. As in the usual formula, minus infinity
/// gives NaN, which the watch for overflows relies on.
template <int Times>
__forceinline__ float gelu(float x) {
  constexpr float r = 0.70710678f;
  // Beyond 16 the second term is zero, and infinity times that would not be.
  const float a = fminf(::fabs(x), 16);
  const float fit =
      (((-0.0029441582f * r / 4 * a + 0.029590044f / 4) * a - 0.14866564f * r / 2) * a - 0.91850936f / 2) * a -
      1.6278890f * r;
  const float half = Times / 2.0f * x;
  return fmaf(-a, exp2(fmaf(fit, a, Times - 2)), half + ::fabs(half));
}

/// `x * factor + zero`, for round_to_bytes. Very near a tie, that may round the other way than dividing by the scale
/// would.
__forceinline__ float steps(float x, float factor, int zero) {
  // Adding an odd zero point before rounding would send ties the other way.
  if (zero % 2 != 0) return fmaf(x, factor, rounder) - (rounder - zero);
  return zero == 0 ? x * factor : fmaf(x, factor, zero);
}

/// `round(x * factor)`. Beyond 2^22 it is only near that.
__forceinline__ float whole_steps(float x, float factor) { return fmaf(x, factor, rounder) - rounder; }

/// `clamp(round(x * factor), low, high) + offset`, for bounds at most 255 apart. Saturating to [0, 1] costs nothing.
__forceinline__ float bounded_steps(float x, float factor, int low, int high, int offset) {
  const float unit = fminf(__saturatef(fmaf(x, factor / 256, low / -256.0f)), (high - low) / 256.0f);
  return fmaf(unit, 256, rounder + low) - (rounder - offset);
}

}  // namespace coarse
}  // namespace inferfuse::primitive
