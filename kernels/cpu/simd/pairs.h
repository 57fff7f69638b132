// Vectors of pairs of 16-bit integers. Their products add up in 32 bits, so nothing saturates.
#pragma once

#if defined(__SSE2__) && !defined(__AVX2__)
#include <emmintrin.h>
#endif

#include "kernels/cpu/quantised_routines.h"
#include "kernels/cpu/simd/vector.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

/// AVX-512 uses AVX2's instructions for these.
constexpr std::int64_t pair_lanes = least(lanes, 8);
using Pairs [[gnu::vector_size(pair_lanes * 4)]] = std::int32_t;
using PairHalves [[gnu::vector_size(pair_lanes * 4)]] = std::int16_t;
using PairFloats [[gnu::vector_size(pair_lanes * 4)]] = float;

template <class T>
T load_as(const void* from) {
  T x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

inline Pairs splat_pair(const std::int16_t* from) { return Pairs{} + load_as<std::int32_t>(from); }

/// `a.low * b.low + a.high * b.high` in each lane.
inline Pairs dot(Pairs a, Pairs b) {
#if defined(__AVX2__)
  return __builtin_bit_cast(Pairs, _mm256_madd_epi16(__builtin_bit_cast(__m256i, a), __builtin_bit_cast(__m256i, b)));
#elif defined(__SSE2__)
  return __builtin_bit_cast(Pairs, _mm_madd_epi16(__builtin_bit_cast(__m128i, a), __builtin_bit_cast(__m128i, b)));
#else
  return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

inline PairHalves load_bytes(const std::int8_t* from) {
#ifdef __AVX2__
  return __builtin_bit_cast(PairHalves, _mm256_cvtepi8_epi16(load_as<__m128i>(from)));
#else
  using Bytes [[gnu::vector_size(pair_lanes * 2)]] = std::int8_t;
  return __builtin_convertvector(load_as<Bytes>(from), PairHalves);
#endif
}

/// Keeps the compiler from reordering a chain of integer sums, for which it would need more registers than there are.
template <class Sum>
void settle([[maybe_unused]] Sum& sum) {
#ifdef __SSE2__
  asm("" : "+v"(sum));
#endif
}

constexpr std::int64_t integer_panel_vectors = 2;

void multiply_integers(const IntegerProduct& product);
void widen_panel(const PackedPanel& panel, std::int64_t first, std::int64_t count, float* floats);
void multiply_row(const float* row, const PackedPanel& panel, float* sums);
void round_row(const float* row, const Packing& packing, const RoundedRow& rounded);
void multiply_rounded_row(const RoundedRow& row, const PackedPanel& panel, float* sums);

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
