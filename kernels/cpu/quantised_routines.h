// The inner loops of the products whose weights have 8 bits or fewer.
#pragma once

#include <cstdint>

#include "graph/operators/packed.h"
#include "kernels/cpu/routines.h"

namespace inferfuse::cpu {

/// Packed weights for `Routines::panel_columns` columns, as rows with 32 bits for each column. Each block has a row of
/// scales, perhaps one of zero points, and then its codes.
struct PackedPanel {
  const float* rows;
  Packing packing;
  bool has_zeros;
};

/// A row of a left matrix as 16-bit integers, in the order in which a PackedPanel's codes meet them.
struct RoundedRow {
  /// With longer blocks a sum could overflow 32 bits.
  static constexpr std::int64_t max_block = 256;

  std::int16_t* integers;
  /// For each block, its scale and then the sum of its integers.
  float* blocks;
};

/// Some rows of 8-bit integers, less their zero point, times adjacent panels of int8 weights.
///
/// A panel starts with two rows of int32: a term for each column, and what is to be added to each of its weights. In
/// each other row a column has `steps_in_word` adjacent weights. Zeros fill the depth up to a multiple of four.
struct IntegerProduct {
  /// For each column of a panel.
  static constexpr std::int64_t header_bytes = 2 * sizeof(std::int32_t);
  static constexpr std::int64_t scratch_rows = 6;
  /// A row of scratch holds the depth in 16 bits, and a vector more.
  static constexpr std::int64_t scratch_row_bytes(std::int64_t depth) { return (2 * depth + 127) / 64 * 64; }

  std::int64_t rows;
  /// A row's integers lie in runs. Run `i` of row `r` starts at `left[row_offsets[r] + run_offsets[i]]`.
  const std::byte* left;
  const std::int64_t* row_offsets;
  const std::int64_t* run_offsets;
  std::int64_t runs;
  std::int64_t run_length;
  bool is_signed;
  std::int32_t zero;
  std::byte* scratch;
  std::int64_t scratch_stride;
  const std::int8_t* panels;
  std::int64_t panel_count;
  /// Whole vectors, and no more than `Routines::panel_columns`.
  std::int64_t panel_width;
  /// If not, what is to be added is zero.
  bool adds_to_weights;
  /// For each column of the panels, or null.
  const std::int32_t* biases;
  /// Gets whole panels of exact sums, each rounded once.
  Tile sums;
};

struct QuantisedRoutines {
  /// How many integers one instruction multiplies in each lane: four with VNNI, and otherwise two.
  std::int64_t steps_in_word;
  /// The rows that multiply_integers takes at a time.
  std::int64_t tile_rows;
  /// Fills in the first row of a panel, from its weights.
  void (*add_column_terms)(std::int8_t* panel, std::int64_t width, std::int64_t depth);
  void (*multiply_integers)(const IntegerProduct& product);

  /// Writes `count` rows of floats from row `first` on. Both are multiples of Packing::block_unit.
  void (*widen_panel)(const PackedPanel& panel, std::int64_t first, std::int64_t count, float* floats);
  /// These three take a row that zeros fill up to whole blocks.
  void (*multiply_row)(const float* row, const PackedPanel& panel, float* sums);
  void (*round_row)(const float* row, const Packing& packing, const RoundedRow& rounded);
  void (*multiply_rounded_row)(const RoundedRow& row, const PackedPanel& panel, float* sums);
};

}  // namespace inferfuse::cpu
