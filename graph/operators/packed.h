// Weights of a few bits each, which stay packed in memory.
#pragma once

#include "graph/ir/graph.h"

namespace inferfuse {

/// How rows of numbers are held as `(code - zero) * scale`, with a scale and a zero point for each block of a row.
///
/// That takes two or three tensors: the codes, [rows..., bytes] of uint8 with the first code in the lowest bits; the
/// scales, [rows..., blocks] of floats; and the zero points, like the scales. Without those, zero is the middle code.
struct Packing {
  /// Every block is a multiple of this many codes.
  static constexpr std::int64_t block_unit = 16;

  /// 2, 4 or 8.
  std::int64_t bits;
  std::int64_t block;
  /// The numbers in a row. Its last block has all its codes, even if it needs fewer.
  std::int64_t depth;

  std::int64_t blocks() const { return ceil_div(depth, block); }
  std::int64_t row_bytes() const { return blocks() * block / 8 * bits; }
  std::int64_t middle() const { return std::int64_t{1} << (bits - 1); }

  /// The numbers of one row. `zeros` may be null.
  void widen(const std::uint8_t* codes, const float* scales, const float* zeros, float* numbers) const;
};

/// The numbers [rows..., depth] that a Packing's tensors hold, in the type of the scales. It never folds to a constant,
/// which would take the memory that the packing saves.
struct Dequantise final : Operator {
  Packing packing;

  explicit Dequantise(const Packing& of_inputs) : packing(of_inputs) {}

  std::string_view name() const override { return "dequantise"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

/// Input 0, [batch..., m, depth], times the transpose of the matrix [n, depth] that the other inputs hold packed.
struct PackedMatMul final : Operator {
  Packing packing;
  /// Whether the model lets a kernel round input 0 to integers, with a scale for each block.
  bool may_round;

  PackedMatMul(const Packing& of_weights, bool allows_rounding) : packing(of_weights), may_round(allows_rounding) {}

  std::string_view name() const override { return "packed_matmul"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

/// Whether the node is a PackedMatMul whose weights are constants.
bool has_packed_weights(const Node& node);

}  // namespace inferfuse
