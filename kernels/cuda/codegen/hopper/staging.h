// The host's side of warp_epilogue.cuh.
#pragma once

#include <functional>
#include <optional>

#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda {

/// The axes of a product's result that make its outer batch, its inner batch, its rows and its columns.
struct StackAxes {
  Axes outer_batch;
  Axes inner_batch;
  MatrixAxes matrix;

  /// For [batch..., rows, columns], with at most two batch axes.
  static StackAxes of_matrices(std::int64_t rank);

  /// With the rows and the columns exchanged.
  StackAxes transposed() const { return {outer_batch, inner_batch, {matrix.columns, matrix.rows}}; }
  /// All batches' rows one below the other.
  MatrixAxes flattened() const;
  /// The operand as [outer batch, inner batch, rows, columns], if the tensor memory accelerator can move it.
  /// A batch axis along which it is broadcast gets size 1.
  std::optional<Operand> as_stack(const Operand& operand) const;
  /// Likewise for an operand whose wish has made sure of that.
  Operand stack_of(const Operand& operand) const;
  /// Likewise for an operand of a matrix product, whose batch axes broadcast to those of `result`.
  Operand stack_of(const Operand& operand, Sizes result) const;
};

/// The operand as a stack with every element of its own, if it can pass through a staging area.
std::optional<Operand> stageable(const Operand& operand, const StackAxes& axes);
/// The width of the boxes in which a warp moves `width` columns of results.
std::int64_t staged_box_columns(std::int64_t width, DataType element);

/// What each result takes in a staging area, or 0 if the epilogue's output cannot leave through one. A warp's row of
/// results there must be a multiple of 32 bytes.
std::int64_t staged_bytes(const Epilogue& epilogue, const StackAxes& axes);
/// Whether it can, in 16 bits.
inline bool can_stage(const Epilogue& epilogue, const StackAxes& axes) { return staged_bytes(epilogue, axes) == 2; }

/// The tensor maps through which an operand passes a staging area; none if it cannot.
using Stager = std::function<std::vector<TensorMap>(const Operand& operand)>;

/// Defines `name` as the Epilogue type for a WarpEpilogue. Without a stager, results leave straight from registers.
void write_warp_epilogue(KernelWriter& writer, std::string_view name, const Epilogue& given, const MatrixAxes& axes,
                         const Stager& stager, const std::vector<std::string>& computed_operands = {});
/// Likewise for a stack of matrices, of which a warp finishes `width` columns.
void write_warp_epilogue(KernelWriter& writer, std::string_view name, const Epilogue& epilogue, const StackAxes& axes,
                         std::int64_t width, bool staged, const std::vector<std::string>& computed_operands = {});

}  // namespace inferfuse::cuda
