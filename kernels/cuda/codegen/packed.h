#pragma once

#include <span>

#include "graph/operators/packed.h"
#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda {

/// Defines what device/packed.cuh needs to read a Packing's tensors.
void write_packing(KernelWriter& writer, const Problem& problem, const Packing& packing,
                   std::span<const Value> tensors);

}  // namespace inferfuse::cuda
