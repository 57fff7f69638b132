// In float32, the scales of 4-bit weights are a fifth of all that a token reads.
#pragma once

#include "kernels/cuda/codegen/body.h"

namespace inferfuse::cuda::streamed_row {

/// The scales and zero points of packed products. Plain ones have none.
Values factors_of(const Anchored& products);

/// Whether there are any, and float16 holds each exactly. It reads a tensor only once in a process.
bool fit_float16(const Values& factors);

}  // namespace inferfuse::cuda::streamed_row
