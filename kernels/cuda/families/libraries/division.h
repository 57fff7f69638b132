// Dividing an epilogue between a library and what follows it.
#pragma once

#include <functional>

#include "kernels/cuda/codegen/body.h"
#include "kernels/cuda/families/libraries/call.h"

namespace inferfuse::cuda {

/// What a library can fuse.
struct Abilities {
  /// A scale, a bias and a residual. The activations need this too.
  bool sums = false;
  bool relu = false;
  bool ceiling = false;
  bool tanh_gelu = false;
};

/// The result as the library writes it.
struct LibraryResult {
  DataType element;
  /// The axis of the columns or the filters.
  std::int64_t column_axis;
  /// Whether the library can add this operand of the epilogue to it.
  std::function<bool(const Operand&)> can_add;
};

struct Division {
  /// Its bias has rank 1, and its residual is one of the epilogue's operands.
  FusedEpilogue fused;
  Remainder remainder;
};

/// Gives the library as much of the epilogue as it can take.
Division divide(const Epilogue& epilogue, const LibraryResult& result, const Abilities& abilities);

/// Whether a broadcast layout varies along no axis but this one, and is contiguous there.
bool varies_only_along(const SizedLayout& layout, std::int64_t axis);

}  // namespace inferfuse::cuda
