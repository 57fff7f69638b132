// The two ways to multiply bytes, of which an instruction set has one. Both take four steps of the depth at a time, and
// leave terms to take off that belong to a row or to a column alone.
#pragma once

#include "kernels/cpu/simd/quantised/dot.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

/// A row of the left matrix, ready for the inner loop.
struct LeftRow {
  const std::byte* elements;
  std::uint32_t term;
  /// Of its integers less their zero point. It is there only if the product adds to its weights.
  std::uint32_t total;
};

inline std::uint32_t sum_lanes(Words x) {
  std::uint32_t total = 0;
  for (int lane = 0; lane < lanes; ++lane) total += x[lane];
  return total;
}

/// The zero point, once signed integers have been made unsigned.
inline std::uint32_t unsigned_zero(const IntegerProduct& product) {
  return product.zero + (product.is_signed ? 128 : 0);
}

/// Zeros follow the `count` bytes. The loads may overlap, but touch no others.
inline std::uint64_t load_up_to_eight(const std::byte* from, std::int64_t count) {
  const auto at = [&]<class T>(T /*type*/, std::int64_t place) {
    return std::uint64_t{load_as<T>(from + place)} << 8 * place;
  };
  if (count >= 8) return at(std::uint64_t{}, 0);
  if (count >= 4) return at(std::uint32_t{}, 0) | at(std::uint32_t{}, count - 4);
  if (count >= 2) return at(std::uint16_t{}, 0) | at(std::uint16_t{}, count - 2);
  return count == 1 ? at(std::uint8_t{}, 0) : 0;
}

/// Touches no more than `count` bytes, which are fewer than the vector has.
template <class Bytes>
Bytes load_some_bytes(const std::byte* from, std::int64_t count) {
#if defined(__AVX512VNNI__)
  return __builtin_bit_cast(Bytes, _mm512_maskz_loadu_epi8((std::uint64_t{1} << count) - 1, from));
#elif defined(__AVX512F__)
  return __builtin_bit_cast(Bytes, _mm256_maskz_loadu_epi8((1U << count) - 1, from));
#else
  // A vector that is put together in memory has to wait until its parts have reached the cache.
  using Quads [[gnu::vector_size(sizeof(Words))]] = std::uint64_t;
  Quads quads{};
#pragma GCC unroll 4
  for (std::int64_t first = 0; first < std::int64_t{sizeof(Bytes)}; first += 8)
    quads[first / 8] = load_up_to_eight(from + first, count - first);
  return load_as<Bytes>(&quads);
#endif
}

/// Joins a row's runs. Makes them unsigned, stores what `convert` gives for each vector of Bytes, and ends with zeros.
template <class Bytes, class Convert>
void join_runs(const IntegerProduct& product, const std::byte* row, std::byte* joined, const Convert& convert) {
  constexpr std::int64_t piece = sizeof(Bytes);
  constexpr std::int64_t element_bytes = sizeof(Words) / piece;
  const Bytes flip = product.is_signed ? Bytes{} + 128 : Bytes{};
  const std::int64_t length = product.run_length;
  const std::int64_t* end = product.run_offsets + product.runs;
  for (const std::int64_t* run = product.run_offsets; run != end; ++run, joined += length * element_bytes) {
    const std::byte* from = row + *run;
    const auto put = [&](std::int64_t k, Bytes bytes) {
      const auto converted = convert(bytes ^ flip);
      std::memcpy(joined + k * element_bytes, &converted, sizeof(Words));
    };
    if (length < piece) {
      put(0, load_some_bytes<Bytes>(from, length));
      continue;
    }
    for (std::int64_t k = 0; k < length - piece; k += piece) put(k, load_as<Bytes>(from + k));
    put(length - piece, load_as<Bytes>(from + length - piece));
  }
  std::memset(joined, 0, sizeof(Words));
}

#ifdef INFERFUSE_VNNI

/// One instruction multiplies four unsigned bytes by four signed ones. The zero point comes off afterwards:
///
///   sum((a - zero) b) = sum(a b) - zero sum(b)
struct InnerProduct {
  static constexpr int steps_in_word = 4;
  static constexpr int element_bytes = 1;
  static constexpr int max_rows = 6;

  static Words add_column_term(Words term, const std::int8_t* right, std::int64_t /*width*/) {
    return add_quads(term, Words{} + 0x01010101, load_as<Words>(right));
  }
  static std::uint32_t column_factor(const IntegerProduct& product) { return unsigned_zero(product); }

  static LeftRow prepare(const IntegerProduct& product, const std::byte* row, std::byte* scratch) {
    using Bytes [[gnu::vector_size(sizeof(Words))]] = std::uint8_t;
    if (product.runs == 1 && product.run_length % 4 == 0 && !product.is_signed && !product.adds_to_weights)
      return {row + *product.run_offsets};
    join_runs<Bytes>(product, row, scratch, [](Bytes bytes) { return bytes; });
    if (!product.adds_to_weights) return {scratch};
    const std::int64_t depth = product.runs * product.run_length;
    Words totals{};
    for (std::int64_t k = 0; k < depth; k += sizeof(Words))
      totals = add_quads(totals, load_as<Words>(scratch + k), Words{} + 0x01010101);
    return {scratch, 0, sum_lanes(totals) - static_cast<std::uint32_t>(depth) * unsigned_zero(product)};
  }

  using Left = Words;
  using Right = Words;
  static Left load_left(const std::byte* elements) { return splat_word(elements); }
  static Right load_right(const std::int8_t* right, std::int64_t /*width*/) { return load_as<Words>(right); }
  static Words add(Words sums, Left a, Right b) { return add_quads(sums, a, b); }
};

#else

/// The instruction for bytes would saturate, so these are widened to 16 bits. Processors have more adders than
/// multipliers, which Winograd's inner product puts to use. Each of its four numbers is a pair of integers here:
///
///   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
struct InnerProduct {
  static constexpr int steps_in_word = 2;
  static constexpr int element_bytes = 2;
  static constexpr int max_rows = 4;

  template <class T>
  using NarrowOf [[gnu::vector_size(sizeof(Words) / 2)]] = T;

  // GCC converts a generic vector half by half.
#if defined(__AVX512F__)
  static Shorts widen(NarrowOf<std::int8_t> x) { return Shorts(_mm512_cvtepi8_epi16(__m256i(x))); }
  static Shorts widen(NarrowOf<std::uint8_t> x) { return Shorts(_mm512_cvtepu8_epi16(__m256i(x))); }
#elif defined(__AVX2__)
  static Shorts widen(NarrowOf<std::int8_t> x) { return Shorts(_mm256_cvtepi8_epi16(__m128i(x))); }
  static Shorts widen(NarrowOf<std::uint8_t> x) { return Shorts(_mm256_cvtepu8_epi16(__m128i(x))); }
#else
  static Shorts widen(auto x) { return __builtin_convertvector(x, Shorts); }
#endif

  struct TwoPairs {
    Shorts first;
    Shorts second;
  };
  using Left = TwoPairs;
  using Right = TwoPairs;
  static Left load_left(const std::byte* elements) {
    return {__builtin_bit_cast(Shorts, splat_word(elements)), __builtin_bit_cast(Shorts, splat_word(elements + 4))};
  }
  static Right load_right(const std::int8_t* right, std::int64_t width) {
    return {widen(load_as<NarrowOf<std::int8_t> >(right)), widen(load_as<NarrowOf<std::int8_t> >(right + 2 * width))};
  }
  static Words add(Words sums, const Left& a, const Right& b) {
    return add_pairs(sums, a.first + b.second, a.second + b.first);
  }

  static Words add_column_term(Words term, const std::int8_t* right, std::int64_t width) {
    const Right b = load_right(right, width);
    return add_pairs(term, b.first, b.second);
  }
  static std::uint32_t column_factor(const IntegerProduct& /*product*/) { return 1; }

  static LeftRow prepare(const IntegerProduct& product, const std::byte* row, std::byte* scratch) {
    using Bytes = NarrowOf<std::uint8_t>;
    using Quads [[gnu::vector_size(sizeof(Words))]] = std::uint64_t;
    const auto zero = static_cast<std::int16_t>(unsigned_zero(product));
    const auto convert = [&](Bytes bytes) { return widen(bytes) - zero; };
    Words terms{};
    Words totals{};
    const auto add_up = [&](Shorts a) {
      terms = add_pairs(terms, a, __builtin_bit_cast(Quads, a) >> 32);
      totals = add_pairs(totals, a, Shorts{} + 1);
      return a;
    };
    // Where vectors neither overlap nor fall short, each integer passes just once.
    if (product.run_length % sizeof(Bytes) == 0) {
      join_runs<Bytes>(product, row, scratch, [&](Bytes bytes) { return add_up(convert(bytes)); });
    } else {
      join_runs<Bytes>(product, row, scratch, convert);
      for (std::int64_t k = 0; k < product.runs * product.run_length; k += sizeof(Bytes))
        add_up(load_as<Shorts>(scratch + 2 * k));
    }
    return {scratch, sum_lanes(terms), product.adds_to_weights ? sum_lanes(totals) : 0};
  }
};

#endif

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
