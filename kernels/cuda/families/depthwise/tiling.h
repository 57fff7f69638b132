// The ways to cut a depthwise convolution up, and a model of how long each takes.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "graph/operators/window.h"
#include "kernels/cuda/target.h"

namespace inferfuse::cuda::depthwise {

struct ImageAxis {
  WindowAxis window;
  std::int64_t input;
  /// Whether `input` only stands for a range of sizes.
  bool varies = false;

  std::int64_t output() const { return window.output_size(input); }
};

struct Workload {
  std::int64_t images;
  std::int64_t channels;
  /// Down, then across.
  std::array<ImageAxis, 2> axes;
  /// The epilogue's instructions.
  double cost_per_result;
  /// The input channels of the 1x1 convolution that comes first, or 0 without one; and its epilogue's instructions.
  std::int64_t depth = 0;
  double cost_per_expansion = 0;

  /// The bytes of depth in one swizzled row.
  std::int64_t step_bytes() const { return depth <= 16 ? 32 : depth <= 32 ? 64 : 128; }
};

/// kernel.cuh and patches.cuh explain the terms.
struct Cut {
  std::int64_t piece;
  std::int64_t tile;
  std::int64_t patch;
  std::int64_t box_start;
  std::int64_t box;
};

struct Tiling {
  std::array<Cut, 2> cuts;
  std::int64_t chunk;
  std::int64_t vector;
  std::int64_t threads;

  // These follow from the above.
  std::int64_t stages = 0;
  std::int64_t occupancy = 0;
  std::int64_t blocks = 0;
  std::int64_t shared_bytes = 0;
  double cycles = 0;

  std::string name() const;
};

/// The tilings that are worth timing, fastest first by the model.
std::vector<Tiling> promising_tilings(const Workload& work, const Target& target);

}  // namespace inferfuse::cuda::depthwise
