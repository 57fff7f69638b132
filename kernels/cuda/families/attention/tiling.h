// The ways to cut attention up on Hopper.
#pragma once

#include <string>
#include <vector>

#include "kernels/cuda/families/attention/nodes.h"

namespace inferfuse::cuda::attention {

/// A head's width is cut into chunks of one swizzled row.
constexpr std::int64_t chunk = 64;
/// For each thread of the warpgroup that streams operands.
constexpr std::int64_t producer_registers = 32;

/// kernel.cuh and streaming.cuh explain the terms.
struct Tiling {
  std::int64_t warpgroups;
  std::int64_t keys;
  bool streams = false;
  std::int64_t passes = 1;

  // These follow from the above.
  std::int64_t stages = 0;
  std::int64_t occupancy = 0;
  std::int64_t shared_bytes = 0;

  std::int64_t threads() const;
  /// What is left for each other thread of a block that streams.
  std::int64_t consumer_registers() const;
  std::string name() const;
};

/// The tilings that are worth timing, the most promising first.
std::vector<Tiling> promising_tilings(const Attention& nodes, const Target& target);

}  // namespace inferfuse::cuda::attention
