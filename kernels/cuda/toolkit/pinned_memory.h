#pragma once

#include "kernels/cuda/gpu.h"

namespace inferfuse::cuda {

/// Host memory that the GPU's kernels reach at the same address. What it holds is arbitrary.
std::shared_ptr<std::byte> allocate_pinned(Gpu& gpu, std::size_t bytes);

}  // namespace inferfuse::cuda
