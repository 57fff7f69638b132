// Vectors of floats, loaded from and stored as the elements of any type that floats can hold.
#pragma once

#include "graph/tensors/element.h"
#include "kernels/cpu/simd/vector.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

using Halves = VectorOf<std::uint16_t>;

// GCC converts vectors of bytes one lane at a time, unless it is given the instructions.
#if defined(__AVX512F__)
inline Integers widen_integers(VectorOf<std::int8_t> x) {
  return Integers(_mm512_maskz_cvtepi8_epi32(0xffff, __m128i(x)));
}
inline Integers widen_integers(VectorOf<std::uint8_t> x) {
  return Integers(_mm512_maskz_cvtepu8_epi32(0xffff, __m128i(x)));
}
#elif defined(__AVX2__)
__m128i low_half(auto x) { return _mm_cvtsi64_si128(__builtin_bit_cast(std::int64_t, x)); }
inline Integers widen_integers(VectorOf<std::int8_t> x) { return Integers(_mm256_cvtepi8_epi32(low_half(x))); }
inline Integers widen_integers(VectorOf<std::uint8_t> x) { return Integers(_mm256_cvtepu8_epi32(low_half(x))); }
#endif
Integers widen_integers(auto x) { return __builtin_convertvector(x, Integers); }

template <class T>
VectorOf<T> narrow_integers(Integers x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(T) == 1) {
    const auto firsts = Integers(_mm256_shuffle_epi8(__m256i(x), _mm256_set1_epi32(0x0c080400)));
    using Two [[gnu::vector_size(8)]] = std::int32_t;
    return __builtin_bit_cast(VectorOf<T>, Two(__builtin_shufflevector(firsts, firsts, 0, 4)));
  }
#endif
  return __builtin_convertvector(x, VectorOf<T>);
}

/// How vectors of T are widened to floats, and how floats that T can hold, or round to, are narrowed.
template <class T>
struct Codec {
  using Bits = T;
  static Vector widen(VectorOf<T> x) { return __builtin_convertvector(widen_integers(x), Vector); }
  static VectorOf<T> narrow(Vector x) { return narrow_integers<T>(__builtin_convertvector(x, Integers)); }
};

template <>
struct Codec<float> {
  using Bits = float;
  static Vector widen(Vector x) { return x; }
  static Vector narrow(Vector x) { return x; }
};

template <>
struct Codec<BFloat16> {
  using Bits = std::uint16_t;
  using Words = VectorOf<std::uint32_t>;
  static Vector widen(Halves x) { return __builtin_bit_cast(Vector, __builtin_convertvector(x, Words) << 16); }
  static Halves narrow(Vector x) {
    const auto bits = __builtin_bit_cast(Words, x);
    const Words rounded = is_nan(x) ? bits | 0x400000 : bits + 0x7fff + ((bits >> 16) & 1);
    return __builtin_convertvector(rounded >> 16, Halves);
  }
};

template <>
struct Codec<Float16> {
  using Bits = std::uint16_t;
#if defined(__AVX512F__)
  static Vector widen(Halves x) { return _mm512_maskz_cvtph_ps(0xffff, __builtin_bit_cast(__m256i, x)); }
  static Halves narrow(Vector x) {
    return __builtin_bit_cast(Halves, _mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(__AVX2__)
  static Vector widen(Halves x) { return _mm256_cvtph_ps(__builtin_bit_cast(__m128i, x)); }
  static Halves narrow(Vector x) { return __builtin_bit_cast(Halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }
#else
  static Vector widen(Halves x) {
    Vector wide{};
    for (int lane = 0; lane < lanes; ++lane) wide[lane] = Float16{x[lane]}.value();
    return wide;
  }
  static Halves narrow(Vector x) {
    Halves halves{};
    for (int lane = 0; lane < lanes; ++lane) halves[lane] = Float16::nearest(x[lane]).bits;
    return halves;
  }
#endif
};

template <class T>
using BitsOf = Codec<T>::Bits;

/// These two touch `count` adjacent elements, which are fewer than the vector has.
template <class Bits>
VectorOf<Bits> load_first(const Bits* from, std::int64_t count) {
#ifdef __AVX512F__
  if constexpr (sizeof(Bits) == 1) return VectorOf<Bits>(_mm_maskz_loadu_epi8((1U << count) - 1, from));
  if constexpr (sizeof(Bits) == 2) return VectorOf<Bits>(_mm256_maskz_loadu_epi16((1U << count) - 1, from));
#endif
  VectorOf<Bits> bits{};
  for (int lane = 0; lane < count; ++lane) bits[lane] = from[lane];
  return bits;
}

template <class Bits>
void store_first(Bits* to, VectorOf<Bits> bits, std::int64_t count) {
#ifdef __AVX512F__
  if constexpr (sizeof(Bits) == 1) return _mm_mask_storeu_epi8(to, (1U << count) - 1, __m128i(bits));
  if constexpr (sizeof(Bits) == 2) return _mm256_mask_storeu_epi16(to, (1U << count) - 1, __m256i(bits));
#endif
  for (int lane = 0; lane < count; ++lane) to[lane] = bits[lane];
}

template <class T>
Vector load_elements(const BitsOf<T>* from, std::int64_t stride, std::int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    if (stride == 1) return load(from, count);
  }
  VectorOf<BitsOf<T>> bits{};
  if (stride == 1 && count >= lanes) {
    std::memcpy(&bits, from, sizeof bits);
  } else if (stride == 1) {
    bits = load_first<BitsOf<T>>(from, count);
  } else if (count >= lanes) {
#pragma GCC unroll 16
    for (int lane = 0; lane < lanes; ++lane) bits[lane] = from[lane * stride];
  } else {
    for (int lane = 0; lane < count; ++lane) bits[lane] = from[lane * stride];
  }
  return Codec<T>::widen(bits);
}

template <class Bits>
void store_bits(Bits* to, std::int64_t stride, VectorOf<Bits> bits, std::int64_t count) {
  if (stride == 1 && count >= lanes) {
    std::memcpy(to, &bits, sizeof bits);
  } else if (stride == 1) {
    store_first<Bits>(to, bits, count);
  } else if (count >= lanes) {
#pragma GCC unroll 16
    for (int lane = 0; lane < lanes; ++lane) to[lane * stride] = bits[lane];
  } else {
    for (int lane = 0; lane < count; ++lane) to[lane * stride] = bits[lane];
  }
}

template <class T>
void store_elements(BitsOf<T>* to, std::int64_t stride, Vector x, std::int64_t count) {
  if (std::is_same_v<T, float> && stride == 1) {
    store(reinterpret_cast<float*>(to), x, count);
  } else {
    store_bits<BitsOf<T>>(to, stride, Codec<T>::narrow(x), count);
  }
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
