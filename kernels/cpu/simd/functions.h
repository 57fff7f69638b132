// Elementary functions of vectors, each within a few units in the last place, with NaN and infinities as in <cmath>.
#pragma once

#include <numbers>

#include "kernels/cpu/simd/vector.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

constexpr std::int32_t magnitude_bits = 0x7fffffff;

inline Vector abs(Vector x) { return from_bits(bits_of(x) & magnitude_bits); }
inline Vector with_sign(Vector magnitude, Vector sign) {
  return from_bits(bits_of(magnitude) | (bits_of(sign) & ~magnitude_bits));
}

/// The coefficients start with the constant term.
template <class... Rest>
Vector polynomial(Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return polynomial(x, rest...) * x + first;
  }
}

#if defined(__AVX512F__)
inline Vector fused_multiply_add(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
#elif defined(__AVX2__)
inline Vector fused_multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
#endif

/// Ties go to even. From 2^23 on floats are whole, so adding that much drops the fraction.
inline Vector round(Vector x) {
#if defined(__AVX512F__)
  return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
  return abs(x) < 0x1p23F ? with_sign(abs(x) + 0x1p23F - 0x1p23F, x) : x;
#endif
}
inline Vector floor(Vector x) { return round(x) > x ? round(x) - 1 : round(x); }

inline Vector sqrt(Vector x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int lane = 0; lane < lanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

/// exp(x) as `mantissa` times two to the power of `exponent`.
struct Exponential {
  Vector mantissa;
  Integers exponent;

  explicit Exponential(Vector x) {
    constexpr float rounder = 0x1.8p23F;
    const Vector shifted = x * std::numbers::log2e_v<float> + rounder;
    const Vector n = shifted - rounder;
    // The first part of log(2) has so few bits that its product with n is exact.
    constexpr float coarse_log2 = 355.0F / 512;
    const Vector r = x - n * coarse_log2 - n * static_cast<float>(std::numbers::ln2 - coarse_log2);
    // A minimax fit for |r| <= log(2) / 2, with a relative error of 9.2e-8.
    mantissa = polynomial(r, 1, 9.999997072e-1F, 4.999914952e-1F, 1.666763621e-1F, 4.189793109e-2F, 8.290314762e-3F);
    exponent = bits_of(shifted) - bits_of(splat(rounder));
  }
};

/// Zero for -127, and infinity for 128.
inline Vector power_of_two(Integers exponent) { return from_bits((exponent + 127) << 23); }

inline Vector exp(Vector x) {
  // Underflow is slow on many processors, so it is left to the few arguments with a subnormal result.
  const Integers vanishes = x < -104.0F;
  const Exponential e(vanishes ? Vector{} : at_most(x, splat(89)));
  // The power may be beyond a float's range where the result is not, so it is applied in two halves.
  const Integers half = e.exponent >> 1;
  return vanishes ? Vector{} : e.mantissa * power_of_two(half) * power_of_two(e.exponent - half);
}

/// For a term of a sum that is at least 1. It is zero below 1e-38, and infinite above 2.4e38.
inline Vector exp_term(Vector x) {
  const Exponential e(clamp(x, -88, 89));
  return e.mantissa * power_of_two(e.exponent);
}

inline Vector sigmoid(Vector x) { return 1 / (1 + exp_term(-x)); }

/// Near zero the closed form cancels, and the Taylor series takes over.
inline Vector tanh(Vector x) {
  const Vector series = x * polynomial(x * x, 1, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835);
  return abs(x) < 0.25F ? series : with_sign(1 - 2 / (exp_term(2 * abs(x)) + 1), x);
}

/// erf(t) / t as a function of t * t: a minimax rational fit, with a relative error of 1.9e-8 up to 3.92. There the
/// error function rounds to 1, and at `erf_limit` the fit is well past that, so a clamp makes the tails exact.
constexpr float erf_limit = 4.5F;
inline Vector erf_ratio(Vector square) {
  return polynomial(square, 1.128379146F, 1.904073925e-1F, 5.274885040e-2F, 3.765658197e-3F, 2.848839152e-4F,
                    2.050083443e-6F) /
         polynomial(square, 1, 5.020768987e-1F, 1.141094989e-1F, 1.496929864e-2F, 1.162546020e-3F, 3.809173785e-5F);
}

inline Vector erf(Vector x) {
  const Vector t = clamp(x, -erf_limit, erf_limit);
  return clamp(t * erf_ratio(t * t), -1, 1);
}

/// The sine of `x` plus `Quarters` right angles.
template <int Quarters>
Vector sine(Vector x) {
  constexpr float rounder = 0x1.8p23F;
  const Vector shifted = x * (2 * std::numbers::inv_pi_v<float>)+rounder;
  // The first part of a right angle has so few bits that its product with the count of them is exact.
  const auto count = __builtin_convertvector(shifted - rounder, VectorOf<double>);
  const Vector r = __builtin_convertvector(
      __builtin_convertvector(x, VectorOf<double>) - count * 0x1.921fb544p0 - count * 0x1.0b4611a626331p-34, Vector);
  const Vector odd = r * polynomial(r * r, 1, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
  const Vector even = polynomial(r * r, 1, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800);
  const Integers quadrant = (bits_of(shifted) & 3) + Quarters;
  const Vector unsigned_result = (quadrant & 1) == 0 ? odd : even;
  Vector result = (quadrant & 2) == 0 ? unsigned_result : -unsigned_result;
  if (any(abs(x) > 0x1p18F)) [[unlikely]] {
    for (int lane = 0; lane < lanes; ++lane) {
      if (abs(x)[lane] > 0x1p18F) result[lane] = Quarters == 0 ? __builtin_sinf(x[lane]) : __builtin_cosf(x[lane]);
    }
  }
  return result;
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
