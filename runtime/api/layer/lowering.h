// A layer's descriptor as a graph. Making it needs no GPU.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "inferfuse/kernels.h"
#include "runtime/backends/cuda/schedule.h"

namespace inferfuse {

/// An operand that comes with each call.
struct LayerInput {
  std::string_view name;
  const void* LayerPointers::* pointer;
};

struct LoweredLayer {
  std::unique_ptr<Graph> graph;
  /// One for each of the graph's inputs.
  std::vector<LayerInput> inputs;
  /// Kernels take every buffer to be well aligned. So a tensor's layout has an offset that is just as badly aligned as
  /// the caller's pointer may be, and its buffer is said to start that much before the pointer.
  cuda::Edges edges;
};

/// Throws if the descriptor or the constants are malformed.
LoweredLayer lower_layer(const LayerDescriptor& descriptor, const LayerConstants& constants,
                         const cuda::Target& target);

/// `target`, held to the descriptor's way of splitting the depth.
cuda::Target with_split(cuda::Target target, const LayerDescriptor::Split& split);

}  // namespace inferfuse
