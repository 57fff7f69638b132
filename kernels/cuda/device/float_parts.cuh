// Float32 accuracy from three tf32 products. Each operand is a high part that tf32 holds plus a low part, and only the
// product of the low parts is dropped.
//
// The tensor cores ignore a float's lowest 13 bits, so a float can serve as its own high part. They also truncate as
// they accumulate, which would shrink a long sum. So they sum only a few of the high products, and ordinary additions
// do the rest.
#pragma once

#include "kernels/cuda/device/core.cuh"

namespace inferfuse {

constexpr uint32 tf32_ignored_bits = 0x1fff;
/// Adding this makes truncation round.
constexpr uint32 tf32_half_place = 0x1000;

/// The largest floats would round to infinity, and a NaN to anything, so they are left to be truncated.
__forceinline__ uint32 round_to_tf32(uint32 bits) {
  return fabsf(__uint_as_float(bits)) < 1e38f ? bits + tf32_half_place : bits;
}

/// What the tensor cores miss of `whole` when they read `high`.
__forceinline__ uint32 low_part(uint32 whole, uint32 high) {
  return __float_as_uint(__uint_as_float(whole) - __uint_as_float(high & ~tf32_ignored_bits)) + tf32_half_place;
}

/// Adds the products with a low part to those of the high parts.
template <int N>
__forceinline__ Vector<float, N> corrected(Vector<float, N> sums, const Vector<float, N>& corrections) {
  // An infinite operand has NaN for a low part, and a rounded one must not take the largest float to infinity.
  constexpr float largest = 0x1.fffffep127f;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (fabsf(sums[i]) <= largest) sums[i] = fminf(fmaxf(sums[i] + corrections[i], -largest), largest);
  }
  return sums;
}

}  // namespace inferfuse
