// The ways to cut a product up for the tensor-core kernel, and a model of how long each takes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/tensors/size.h"
#include "kernels/cuda/target.h"

namespace inferfuse::cuda::tensor_core {

struct Workload {
  /// These two are the tops of their buckets.
  std::int64_t batches;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t steps;
  std::int64_t step_bytes;
  /// Whether the right operand is a constant that all batches share.
  bool shared_weights;
  /// What a result takes in a staging area; 0 if it cannot pass through one.
  std::int64_t staged_bytes;
  /// Whether each product is three, for float32's accuracy.
  bool three_products;
  /// How many operands of the epilogue are as large as the output.
  std::int64_t residuals;
  /// The epilogue's instructions.
  double cost_per_result;
  /// The columns that one warp finishes must be a multiple of this.
  std::int64_t column_group = 1;
  /// If not 0, the only width of tile, and each such tile has a left operand of its own.
  std::int64_t span = 0;
  /// How many products lie side by side in a tile and give one result. `columns` counts those of all.
  std::int64_t products = 1;
  /// Whether the tiling must also suit fewer rows.
  bool is_bucket = false;
  /// Whether it is no convolution.
  bool is_matmul = false;
};

/// kernel.cuh explains the terms.
struct Tiling {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t warpgroups;
  std::int64_t products = 1;
  std::int64_t teams = 1;
  std::int64_t split = 1;
  std::int64_t multicast = 1;
  bool resident = false;
  bool staged = false;
  /// Blocks per multiprocessor. With few tiles, the room left over lets the next kernels start early.
  std::int64_t occupancy = 1;

  // These follow from the above.
  std::int64_t stages = 0;
  std::int64_t blocks = 0;
  std::int64_t shared_bytes = 0;
  double cycles = 0;

  std::int64_t threads() const;
  std::int64_t cluster_blocks() const { return split * multicast; }
  /// The width of the part of a tile that one block finishes.
  std::int64_t finished_columns() const;
  std::string name() const;
};

/// The tilings that are worth timing: the model's favourites, and the best of each other kind.
std::vector<Tiling> promising_tilings(const Workload& work, const Target& target);

/// The clusters to launch for so many batches and rows, which lie in the workload's bucket.
Size cluster_count(const Workload& work, const Tiling& t, const Size& batches, const Size& rows, const Target& target);

}  // namespace inferfuse::cuda::tensor_core
