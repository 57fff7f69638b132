// The host's side of ThreeProductSums in sums.cuh.
#pragma once

#include <array>

#include "kernels/cuda/kernel.h"

namespace inferfuse::cuda {

/// Constant float32 weights as two terms that tf32 holds: they rounded, and the rest rounded.
std::array<Operand, 2> tf32_parts(const Operand& weights);

}  // namespace inferfuse::cuda
