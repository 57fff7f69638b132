#pragma once

#include <map>

#include "kernels/cuda/families/libraries/call.h"
#include "kernels/cuda/toolkit/cudnn_descriptor.h"

namespace inferfuse::cuda::cudnn {

/// A call as cuDNN's operations. Tensors are known by their numbers.
struct Operations {
  std::vector<Descriptor> nodes;
  /// For each tensor in device memory, its position among the call's operands.
  std::map<std::int64_t, std::size_t> slots;
  /// Those that are single numbers on the host.
  std::map<std::int64_t, float> scalars;
};

Operations describe(const LibraryCall& call);

}  // namespace inferfuse::cuda::cudnn
