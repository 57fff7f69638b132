// The host's side of warp_epilogue.cuh.
#pragma once

#include <optional>

#include "kernels/cuda/writer.h"

namespace inferfuse::cuda {

/// The axes of a product's result that make its outer batch, its inner batch, its rows and its columns.
struct StackAxes {
  Axes outer_batch;
  Axes inner_batch;
  MatrixAxes matrix;

  /// All batches' rows one below the other.
  MatrixAxes flattened() const;
  /// The operand as [outer batch, inner batch, rows, columns], if the tensor memory accelerator can move it.
  /// A batch axis along which it is broadcast gets size 1.
  std::optional<Operand> as_stack(const Operand& operand) const;
};

/// Whether the epilogue's output can leave through a staging area.
bool can_stage(const Epilogue& epilogue, const StackAxes& axes);

/// Defines `name` as the Epilogue type for a WarpEpilogue that is `width` columns wide.
void write_warp_epilogue(KernelWriter& writer, std::string_view name, const Epilogue& epilogue, const StackAxes& axes,
                         std::int64_t width, bool staged);

}  // namespace inferfuse::cuda
