// The maps to and from 8-bit integers, which are held as floats.
#pragma once

#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/loops.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

/// Truncates and saturates, with NaN as 0.
template <class T>
Vector to_integer(Vector x) {
  constexpr float lowest = std::numeric_limits<T>::min();
  constexpr float highest = std::numeric_limits<T>::max();
  const Vector inside = from_bits(bits_of(clamp(x, lowest, highest)) & ~is_nan(x));
  return __builtin_convertvector(__builtin_convertvector(inside, Integers), Vector);
}

template <class T>
Vector quantise(Vector x, Vector scale, Vector zero) {
  return to_integer<T>(round(x / scale) + zero);
}

template <class T>
Vector rescale(Vector x, Vector factor, Vector zero) {
  return to_integer<T>(round(x * factor) + zero);
}

inline Vector dequantise(Vector x, Vector zero, Vector scale) { return (x - zero) * scale; }

/// The entries of a table of `Count` floats that the low bits of the indices choose.
template <int Count>
Vector entries(const float* table, Integers indices) {
#ifdef __AVX512F__
  if constexpr (Count == 2 * lanes) {
    return _mm512_permutex2var_ps(load(table), __m512i(indices), load(table + lanes));
  } else {
    const Vector low = entries<Count / 2>(table, indices);
    const Vector high = entries<Count / 2>(table + Count / 2, indices);
    return _mm512_mask_blend_ps(_mm512_test_epi32_mask(__m512i(indices), _mm512_set1_epi32(Count / 2)), low, high);
  }
#else
  Vector found{};
#pragma GCC unroll 8
  for (int lane = 0; lane < lanes; ++lane) found[lane] = table[(indices & (Count - 1))[lane]];
  return found;
#endif
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
