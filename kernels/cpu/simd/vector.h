// The vector type of the instruction set that this folder is being compiled for.
//
// The linker keeps one copy of an inline function, whichever set it was compiled for. So everything here lives in the
// set's own namespace, and uses only such parts of the standard library as are always inlined.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <cstring>

#include "kernels/cpu/routines.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

#if defined(__AVX512F__)
constexpr std::int64_t lanes = 16;
constexpr int registers = 32;
#elif defined(__AVX2__)
constexpr std::int64_t lanes = 8;
constexpr int registers = 16;
#else
constexpr std::int64_t lanes = 4;
constexpr int registers = 16;
#endif

/// The usual number of vectors across a panel of a product.
constexpr int panel_vectors = registers / 8;

template <class T>
using VectorOf [[gnu::vector_size(lanes * sizeof(T))]] = T;
using Vector = VectorOf<float>;
using Integers = VectorOf<std::int32_t>;

constexpr std::int64_t least(std::int64_t a, std::int64_t b) { return a < b ? a : b; }

inline Vector splat(float x) { return x - Vector{}; }
inline Integers bits_of(Vector x) { return __builtin_bit_cast(Integers, x); }
inline Vector from_bits(Integers x) { return __builtin_bit_cast(Vector, x); }

inline Integers lane_numbers() {
  Integers numbers{};
  for (int lane = 0; lane < lanes; ++lane) numbers[lane] = lane;
  return numbers;
}

/// Which lanes are among the first `count`.
inline Integers first_lanes(std::int64_t count) { return lane_numbers() < static_cast<int>(least(count, lanes)); }

inline bool any(Integers mask) {
  using Words [[gnu::vector_size(sizeof mask)]] = std::int64_t;
  const auto words = __builtin_bit_cast(Words, mask);
  std::int64_t all = 0;
#pragma GCC unroll 8
  for (int word = 0; word < lanes / 2; ++word) all |= words[word];
  return all != 0;
}

inline Vector load(const float* from) {
  Vector x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

inline void store(float* to, Vector x) { std::memcpy(to, &x, sizeof x); }

/// Touches no more than `count` floats. The other lanes are zero.
inline Vector load(const float* from, std::int64_t count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(count >= lanes ? 0xffff : (1U << count) - 1, from);
#elif defined(__AVX2__)
  return count >= lanes ? load(from) : _mm256_maskload_ps(from, __builtin_bit_cast(__m256i, first_lanes(count)));
#else
  if (count >= lanes) return load(from);
  return Vector{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

inline void store(float* to, Vector x, std::int64_t count) {
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(to, count >= lanes ? 0xffff : (1U << count) - 1, x);
#else
  if (count >= lanes) {
    store(to, x);
    return;
  }
  // AVX2's masked store is slower than this on AMD's processors.
  std::array<float, lanes> values;
  store(values.data(), x);
  std::int64_t done = 0;
#pragma GCC unroll 3
  for (std::int64_t piece = lanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(to + done, &values[done], piece * sizeof(float));
    done += piece;
  }
#endif
}

/// Calls `body(first, count)` for each vector of a row. Once inlined, all but the last call know `count` to be `lanes`.
template <class Body>
[[gnu::always_inline]] inline void each_vector(std::int64_t length, const Body& body) {
  std::int64_t first = 0;
  for (; first + lanes <= length; first += lanes) body(first, lanes);
  if (first < length) body(first, (length - first) & (lanes - 1));
}

inline Integers is_nan(Vector x) { return x != x; }  // NOLINT(misc-redundant-expression)

/// These two keep a NaN in `x`, and ignore one in the bound.
#if defined(__AVX512F__)
inline Vector at_least(Vector x, Vector bound) { return _mm512_maskz_max_ps(0xffff, bound, x); }
inline Vector at_most(Vector x, Vector bound) { return _mm512_maskz_min_ps(0xffff, bound, x); }
#elif defined(__AVX2__)
inline Vector at_least(Vector x, Vector bound) { return _mm256_max_ps(bound, x); }
inline Vector at_most(Vector x, Vector bound) { return _mm256_min_ps(bound, x); }
#else
inline Vector at_least(Vector x, Vector bound) { return bound > x ? bound : x; }
inline Vector at_most(Vector x, Vector bound) { return bound < x ? bound : x; }
#endif
inline Vector clamp(Vector x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }

/// These two propagate NaN, which a float with all its bits set is.
inline Vector maximum(Vector a, Vector b) { return from_bits(bits_of(at_least(a, b)) | is_nan(b)); }
inline Vector minimum(Vector a, Vector b) { return from_bits(bits_of(at_most(a, b)) | is_nan(b)); }

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
