#pragma once

#include <cstdint>

#include "inferfuse/tensor.h"

namespace inferfuse::cuda {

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

  bool is_hopper() const { return architecture == 90; }
  /// The shared memory that each of `blocks` resident blocks can have.
  std::int64_t shared_bytes_per_block(std::int64_t blocks) const {
    return (shared_bytes / blocks - 1024) / 1024 * 1024;
  }
};

}  // namespace inferfuse::cuda
