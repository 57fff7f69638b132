// The product of a quantised model's integers: 16 bits on the left, less their zero point, and constant weights that
// are kept in 8 bits.
#pragma once

#include "kernels/cpu/product_kernel.h"

namespace inferfuse::cpu {

/// The left matrices' depth lies in runs of adjacent integers, a multiple of four in each. Each column of the weights
/// spans at most 255, and no sum overflows 32 bits. Batches lie side by side, and the result's axes are nested in
/// `order`.
KernelPtr integer_kernel(Request& request, LeftMatrices left, const RightMatrices& right, const Axes& order);

}  // namespace inferfuse::cpu
