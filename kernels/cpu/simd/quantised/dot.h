// Dot products of narrow integers within the 32-bit lanes of a vector. They add up in 32 bits, so nothing saturates.
#pragma once

#if defined(__SSE2__) && !defined(__AVX2__)
#include <emmintrin.h>
#endif

#include "kernels/cpu/quantised_routines.h"
#include "kernels/cpu/simd/vector.h"

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define INFERFUSE_VNNI
#endif

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

/// Sums of these wrap.
using Words = VectorOf<std::uint32_t>;
/// Two for each lane.
using Shorts [[gnu::vector_size(sizeof(Words))]] = std::int16_t;

template <class T>
T load_as(const void* from) {
  T x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

inline Words splat_word(const void* from) { return Words{} + load_as<std::uint32_t>(from); }
inline Vector to_floats(Words x) { return __builtin_convertvector(__builtin_bit_cast(Integers, x), Vector); }

#if defined(__AVX512F__)
using Register = __m512i;
#elif defined(__AVX2__)
using Register = __m256i;
#elif defined(__SSE2__)
using Register = __m128i;
#else
using Register = Integers;
#endif

template <class T>
Register raw(T x) {
  return __builtin_bit_cast(Register, x);
}

/// `sums + a.low * b.low + a.high * b.high` in each lane, of signed halves.
template <class A, class B>
Words add_pairs(Words sums, A a, B b) {
#if defined(__AVX512VNNI__)
  return __builtin_bit_cast(Words, _mm512_dpwssd_epi32(raw(sums), raw(a), raw(b)));
#elif defined(__AVXVNNI__)
  return __builtin_bit_cast(Words, _mm256_dpwssd_avx_epi32(raw(sums), raw(a), raw(b)));
#elif defined(__AVX512F__)
  return sums + __builtin_bit_cast(Words, _mm512_madd_epi16(raw(a), raw(b)));
#elif defined(__AVX2__)
  return sums + __builtin_bit_cast(Words, _mm256_madd_epi16(raw(a), raw(b)));
#elif defined(__SSE2__)
  return sums + __builtin_bit_cast(Words, _mm_madd_epi16(raw(a), raw(b)));
#else
  const auto low = [](Integers x) { return x << 16 >> 16; };
  return sums + __builtin_bit_cast(Words, low(raw(a)) * low(raw(b)) + (raw(a) >> 16) * (raw(b) >> 16));
#endif
}

#ifdef INFERFUSE_VNNI
/// Adds the four products of unsigned and signed bytes in each lane.
inline Words add_quads(Words sums, Words unsigned_bytes, Words signed_bytes) {
#ifdef __AVX512VNNI__
  return __builtin_bit_cast(Words, _mm512_dpbusd_epi32(raw(sums), raw(unsigned_bytes), raw(signed_bytes)));
#else
  return __builtin_bit_cast(Words, _mm256_dpbusd_avx_epi32(raw(sums), raw(unsigned_bytes), raw(signed_bytes)));
#endif
}
#endif

/// Keeps the compiler from reordering a chain of integer sums, for which it would need more registers than there are.
inline void settle([[maybe_unused]] Words& sums) {
#ifdef __SSE2__
  asm("" : "+v"(sums));
#endif
}

void add_column_terms(std::int8_t* panel, std::int64_t width, std::int64_t depth);
void multiply_integers(const IntegerProduct& product);
void widen_panel(const PackedPanel& panel, std::int64_t first, std::int64_t count, float* floats);
void multiply_row(const float* row, const PackedPanel& panel, float* sums);
void round_row(const float* row, const Packing& packing, const RoundedRow& rounded);
void multiply_rounded_row(const RoundedRow& row, const PackedPanel& panel, float* sums);

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
