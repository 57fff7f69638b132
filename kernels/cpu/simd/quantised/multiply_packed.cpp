// Products with packed weights, which are widened in registers. Each lane has a column, and a word of its codes.

#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/quantised/dot.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

constexpr std::int64_t packed_width = panel_vectors * lanes;

template <int Bits>
struct Codes {
  static constexpr int per_word = 32 / Bits;
  static constexpr int mask = (1 << Bits) - 1;
  static constexpr float middle = 1 << (Bits - 1);

  static Vector number(Vector words, int code) {
    return __builtin_convertvector(bits_of(words) >> (code * Bits) & mask, Vector);
  }
  static Vector zero(const PackedPanel& panel, const float* scales) {
    return panel.has_zeros ? load(scales + packed_width) : splat(middle);
  }
};

/// Calls `body` with the Codes of so many bits.
template <class Body>
void with_codes(std::int64_t bits, const Body& body) {
  if (bits == 4) {
    body(Codes<4>{});
  } else if (bits == 8) {
    body(Codes<8>{});
  } else {
    body(Codes<2>{});
  }
}

std::int64_t parameter_floats(const PackedPanel& panel) { return panel.has_zeros ? 2 * packed_width : packed_width; }

/// One row's time is that of reading the weights, in a stream that crosses many pages.
void fetch_ahead(const float* words) {
#pragma GCC unroll 4
  for (std::int64_t line = 0; line < packed_width; line += 16) __builtin_prefetch(words + 2048 + line);
}

}  // namespace

[[gnu::flatten]] void widen_panel(const PackedPanel& panel, std::int64_t first, std::int64_t count, float* floats) {
  with_codes(panel.packing.bits, [&]<class C>(C) {
    const std::int64_t block = panel.packing.block;
    const std::int64_t parameters = parameter_floats(panel);
    const float* scales = panel.rows + first / block * (parameters + block / C::per_word * packed_width);
    const float* words = scales + parameters + first % block / C::per_word * packed_width;
    for (std::int64_t k = first % block; count > 0; count -= C::per_word, k += C::per_word) {
      if (k == block) {
        k = 0;
        scales = words;
        words += parameters;
      }
      fetch_ahead(words);
      for (std::int64_t column = 0; column < packed_width; column += lanes) {
        const Vector scale = load(scales + column);
        const Vector zero = C::zero(panel, scales + column);
        const Vector word = load(words + column);
#pragma GCC unroll 16
        for (int code = 0; code < C::per_word; ++code)
          store(floats + code * packed_width + column, (C::number(word, code) - zero) * scale);
      }
      words += packed_width;
      floats += C::per_word * packed_width;
    }
  });
}

[[gnu::flatten]] void multiply_row(const float* row, const PackedPanel& panel, float* sums) {
  with_codes(panel.packing.bits, [&]<class C>(C) {
    std::array<Vector, panel_vectors> totals{};
    const float* words = panel.rows;
    for (std::int64_t first = 0; first < panel.packing.depth; first += panel.packing.block) {
      const float* scales = words;
      words += parameter_floats(panel);
      // Even and odd codes have sums of their own, which need not wait for each other.
      std::array<Vector, panel_vectors> zeros;
      std::array<std::array<Vector, 2>, panel_vectors> parts;
#pragma GCC unroll 4
      for (int vector = 0; vector < panel_vectors; ++vector) {
        zeros[vector] = C::zero(panel, scales + vector * lanes);
        parts[vector][0] = parts[vector][1] = Vector{};
      }
      for (const float* end = row + panel.packing.block; row != end; row += C::per_word, words += packed_width) {
        fetch_ahead(words);
#pragma GCC unroll 16
        for (int code = 0; code < C::per_word; ++code) {
#pragma GCC unroll 4
          for (int vector = 0; vector < panel_vectors; ++vector)
            parts[vector][code % 2] += row[code] * (C::number(load(words + vector * lanes), code) - zeros[vector]);
        }
      }
#pragma GCC unroll 4
      for (int vector = 0; vector < panel_vectors; ++vector)
        totals[vector] += (parts[vector][0] + parts[vector][1]) * load(scales + vector * lanes);
    }
    std::memcpy(sums, totals.data(), sizeof totals);
  });
}

[[gnu::flatten]] void round_row(const float* row, const Packing& packing, const RoundedRow& rounded) {
  constexpr float top = 32767;
  const std::int64_t block = packing.block;
  const std::int64_t half_word = 16 / packing.bits;
  float* parameters = rounded.blocks;
  for (std::int64_t first = 0; first < packing.depth; first += block) {
    // Without their signs floats are ordered like their bits, and NaN comes last. It, or an infinity, spoils the scale.
    Integers most{};
    for (std::int64_t k = 0; k < block; k += lanes) {
      const Integers magnitudes = bits_of(abs(load(row + first + k)));
      most = magnitudes > most ? magnitudes : most;
    }
    std::int32_t largest_bits = 0;
    for (int lane = 0; lane < lanes; ++lane) largest_bits = most[lane] > largest_bits ? most[lane] : largest_bits;
    const auto largest = __builtin_bit_cast(float, largest_bits);
    const float divisor = largest > 0 ? largest : 1;

    std::array<std::int32_t, RoundedRow::max_block> integers;
    for (std::int64_t k = 0; k < block; k += lanes) {
      const Vector steps = largest < infinity ? round(load(row + first + k) / divisor * top) : Vector{};
      const auto whole = __builtin_convertvector(steps, Integers);
      std::memcpy(&integers[k], &whole, sizeof whole);
    }
    std::int32_t total = 0;
    std::int16_t* pair = rounded.integers + first;
    for (std::int64_t word = 0; word < block; word += 2 * half_word) {
      for (std::int64_t k = word; k < word + half_word; ++k) {
        *pair++ = static_cast<std::int16_t>(integers[k]);
        *pair++ = static_cast<std::int16_t>(integers[k + half_word]);
        total += integers[k] + integers[k + half_word];
      }
    }
    *parameters++ = largest / top;
    *parameters++ = static_cast<float>(total);
  }
}

[[gnu::flatten]] void multiply_rounded_row(const RoundedRow& row, const PackedPanel& panel, float* sums) {
  with_codes(panel.packing.bits, [&]<class C>(C) {
    using Unsigned [[gnu::vector_size(sizeof(Words))]] = std::uint16_t;
    constexpr int vectors = panel_vectors;
    constexpr int bits = 32 / C::per_word;
    std::array<Vector, vectors> totals{};
    const float* words = panel.rows;
    const std::int16_t* left = row.integers;
    const float* block = row.blocks;
    for (std::int64_t first = 0; first < panel.packing.depth; first += panel.packing.block, block += 2) {
      const float* scales = words;
      words += parameter_floats(panel);
      fetch_ahead(scales);
      std::array<Words, vectors> parts;
#pragma GCC unroll 8
      for (Words& part : parts) part = Words{};
      for (const std::int16_t* end = left + panel.packing.block; left != end; words += packed_width) {
        fetch_ahead(words);
#pragma GCC unroll 8
        for (int shift = 0; shift < 16; shift += bits, left += 2) {
#pragma GCC unroll 8
          for (int vector = 0; vector < vectors; ++vector) {
            const Unsigned codes = load_as<Unsigned>(words + vector * lanes) >> shift & C::mask;
            parts[vector] = add_pairs(parts[vector], splat_word(left), codes);
            settle(parts[vector]);
          }
        }
      }
#pragma GCC unroll 8
      for (int vector = 0; vector < vectors; ++vector) {
        const float* scale = scales + vector * lanes;
        totals[vector] += (to_floats(parts[vector]) - C::zero(panel, scale) * block[1]) * block[0] * load(scale);
      }
    }
    std::memcpy(sums, totals.data(), sizeof totals);
  });
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
