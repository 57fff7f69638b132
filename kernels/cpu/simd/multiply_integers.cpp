// The register-tiled product of 16-bit integers and 8-bit weights.
//
// Processors have more adders than multipliers, so it uses Winograd's inner product, which halves the multiplications:
//
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The last two terms belong to a row and to a column alone. Here each of the four is a pair of integers. Sums may wrap
// on the way, and are exact in the end.

#include "kernels/cpu/simd/pairs.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

using Wrapping [[gnu::vector_size(sizeof(Pairs))]] = std::uint32_t;

constexpr int tallest_integer_tile = 4;

struct RowTerms {
  /// Of `a0 a1`, and of the row's integers.
  std::uint32_t products;
  std::uint32_t total;
};

RowTerms terms_of(const IntegerProduct& product, const std::int16_t* row) {
  using Quads [[gnu::vector_size(sizeof(Pairs))]] = std::uint64_t;
  const Pairs ones = Pairs{} + 0x10001;
  Pairs products{};
  Pairs totals{};
  RowTerms terms{};
  for (std::int64_t run = 0; run < product.runs; ++run) {
    const std::int16_t* a = row + product.run_offsets[run];
    const std::int16_t* end = a + product.run_length;
    for (; end - a >= 2 * pair_lanes; a += 2 * pair_lanes) {
      products += dot(load_as<Pairs>(a), __builtin_bit_cast(Pairs, load_as<Quads>(a) >> 32));
      if (product.adds_to_weights) totals += dot(load_as<Pairs>(a), ones);
    }
    for (; a != end; a += 4) {
      terms.products += a[0] * a[2] + a[1] * a[3];
      terms.total += a[0] + a[1] + a[2] + a[3];
    }
  }
#pragma GCC unroll 4
  for (int lane = 0; lane < pair_lanes; lane += 2) {
    terms.products += products[lane];
    terms.total += totals[lane] + totals[lane + 1];
  }
  return terms;
}

template <int Rows>
[[gnu::flatten]] void multiply_integer_rows(const IntegerProduct& product, std::int64_t top) {
  constexpr std::int64_t vectors = integer_panel_vectors;
  constexpr std::int64_t pair_row_bytes = 2 * vectors * pair_lanes;
  std::array<const std::int16_t*, Rows> left;
  std::array<RowTerms, Rows> terms;
#pragma GCC unroll 4
  for (int row = 0; row < Rows; ++row) {
    left[row] = product.left + product.row_offsets[top + row];
    terms[row] = terms_of(product, left[row]);
  }

  const std::int8_t* right = product.panels;
  for (std::int64_t panel = 0; panel < product.panel_count; ++panel) {
    std::array<Wrapping, Rows * vectors> sums;
#pragma GCC unroll 8
    for (int i = 0; i < Rows * vectors; ++i)
      sums[i] = load_as<Wrapping>(right + i % vectors * sizeof(Pairs)) - terms[i / vectors].products;
    const std::int8_t* addends = right + vectors * sizeof(Pairs);
    right += 2 * vectors * sizeof(Pairs);

    const std::int64_t* run = product.run_offsets;
    const std::int64_t* last_run = run + product.runs - 1;
    for (std::int64_t k = *run, end = k + product.run_length;;) {
      __builtin_prefetch(right + 1024);
      std::array<PairHalves, vectors> b0;
      std::array<PairHalves, vectors> b1;
#pragma GCC unroll 2
      for (int vector = 0; vector < vectors; ++vector) {
        b0[vector] = load_bytes(right + vector * 2 * pair_lanes);
        b1[vector] = load_bytes(right + pair_row_bytes + vector * 2 * pair_lanes);
      }
#pragma GCC unroll 4
      for (int row = 0; row < Rows; ++row) {
        const auto a0 = __builtin_bit_cast(PairHalves, splat_pair(left[row] + k));
        const auto a1 = __builtin_bit_cast(PairHalves, splat_pair(left[row] + k + 2));
#pragma GCC unroll 2
        for (int vector = 0; vector < vectors; ++vector) {
          const Pairs both =
              dot(__builtin_bit_cast(Pairs, a0 + b1[vector]), __builtin_bit_cast(Pairs, a1 + b0[vector]));
          sums[row * vectors + vector] += __builtin_bit_cast(Wrapping, both);
        }
      }
      right += 2 * pair_row_bytes;
      k += 4;
      if (k != end) [[likely]]
        continue;
      if (run == last_run) break;
      k = *++run;
      end = k + product.run_length;
    }

    const bool adds_to_weights = product.adds_to_weights;
    const std::int64_t stride = product.sums.stride;
    float* tile = product.sums.data + top * stride + panel * vectors * pair_lanes;
#pragma GCC unroll 8
    for (int i = 0; i < Rows * vectors; ++i) {
      Wrapping sum = sums[i];
      if (adds_to_weights) sum += load_as<Wrapping>(addends + i % vectors * sizeof(Pairs)) * terms[i / vectors].total;
      const auto floats = __builtin_convertvector(__builtin_bit_cast(Pairs, sum), PairFloats);
      std::memcpy(tile + i / vectors * stride + i % vectors * pair_lanes, &floats, sizeof floats);
    }
  }
}

template <int Rows = tallest_integer_tile>
void multiply_integer_tile(const IntegerProduct& product, std::int64_t top) {
  if (product.rows - top >= Rows) {
    multiply_integer_rows<Rows>(product, top);
  } else if constexpr (Rows > 1) {
    multiply_integer_tile<Rows - 1>(product, top);
  }
}

}  // namespace

void multiply_integers(const IntegerProduct& product) {
  for (std::int64_t top = 0; top < product.rows; top += tallest_integer_tile) multiply_integer_tile(product, top);
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
