#pragma once

#include <cstdint>

#include "inferfuse/tensor.h"

namespace inferfuse::cuda {

/// The part that cuDNN and cuBLASLt play.
enum class Libraries : std::uint8_t { unused, rivals, preferred };

/// How blocks share the depth of a product.
struct Split {
  enum class Kind : std::uint8_t {
    /// Whichever of the others is the fastest.
    any,
    none,
    /// The blocks of a cluster add up through their shared memory. It needs Hopper.
    cluster,
    /// Blocks leave their sums in a workspace, and the last to finish adds them up in order.
    workspace,
  };

  Kind kind = Kind::any;
  /// At most so many; 0 leaves the number open.
  std::int64_t parts = 0;
  /// In a workspace, each part but the last takes a multiple of this much of the depth.
  std::int64_t multiple = 1;
};

/// What kernels are planned for. It needs no GPU; the defaults describe an H100.
struct Target {
  /// The compute capability: 90 is Hopper.
  int architecture = 90;
  int multiprocessors = 132;
  /// Per multiprocessor. Each resident block costs 1 KiB of it on top of its own.
  std::int64_t shared_bytes = 228 * 1024;
  /// What float32 may be narrowed to; float32 itself means not at all.
  DataType narrow = DataType::float32;
  /// Whether products of float32 may round their operands to tf32.
  bool tf32 = false;
  /// How many of its many tilings a tensor-core kernel offers to the tuner.
  int breadth = 16;
  /// Whether to do without Hopper's own instructions.
  bool portable = false;
  /// Whether it is for one shape. If not, a task's candidates come from one family, which has no rivals.
  bool is_tuned = true;
  /// Whether the graph was lowered with a size pinned, so that a constant in it may be another for the next shape.
  /// Kernels then take all sizes but those of weights as arguments, and the plans for those shapes share them.
  bool hides_sizes = false;
  /// Whether a product that shares_first_bucket() may count on `few_rows_limit`.
  bool has_few_rows = false;
  Libraries libraries = Libraries::unused;
  std::int64_t workspace_limit = std::int64_t{256} << 20;
  Split split;

  bool is_hopper() const { return architecture == 90 && !portable; }
  /// Whether its tensor cores take operands that are stored so. Turing's have neither bfloat16 nor tf32.
  bool multiplies(DataType element) const {
    return architecture >= 80 || (element != DataType::float32 && element != DataType::bfloat16);
  }
  /// The shared memory that each of `blocks` resident blocks can have.
  std::int64_t shared_bytes_per_block(std::int64_t blocks) const {
    return (shared_bytes / blocks - 1024) / 1024 * 1024;
  }
};

}  // namespace inferfuse::cuda
