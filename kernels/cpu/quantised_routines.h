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

/// Some rows of 16-bit integers times adjacent panels of 8-bit ones.
///
/// A panel has `integer_panel_columns` columns. It starts with two rows of int32: minus the sum of `w[k] * w[k + 2]`
/// over the first two of every four steps of the depth, and what is to be added to each weight. Each other row has a
/// pair of weights for each column.
struct IntegerProduct {
  std::int64_t rows;
  /// A row's integers lie in runs. Run `i` of row `r` starts at `left[row_offsets[r] + run_offsets[i]]`.
  const std::int16_t* left;
  const std::int64_t* row_offsets;
  const std::int64_t* run_offsets;
  std::int64_t runs;
  /// A multiple of four.
  std::int64_t run_length;
  const std::int8_t* panels;
  std::int64_t panel_count;
  /// If not, what is to be added is zero.
  bool adds_to_weights;
  /// Gets whole panels of exact sums, each rounded once.
  Tile sums;
};

struct QuantisedRoutines {
  std::int64_t integer_panel_columns;
  void (*multiply_integers)(const IntegerProduct& product);

  /// Writes `count` rows of floats from row `first` on. Both are multiples of Packing::block_unit.
  void (*widen_panel)(const PackedPanel& panel, std::int64_t first, std::int64_t count, float* floats);
  /// These three take a row that zeros fill up to whole blocks.
  void (*multiply_row)(const float* row, const PackedPanel& panel, float* sums);
  void (*round_row)(const float* row, const Packing& packing, const RoundedRow& rounded);
  void (*multiply_rounded_row)(const RoundedRow& row, const PackedPanel& panel, float* sums);
};

}  // namespace inferfuse::cpu
