// The kernel families. Each returns null for a problem that it has no kernel for.
#pragma once

#include "kernels/cpu/problem.h"

namespace inferfuse::cpu {

/// The kernel of the first family that has one, or null.
KernelPtr choose_kernel(Problem& problem);

KernelPtr gather_kernel(Problem& problem);
KernelPtr onednn_kernel(Problem& problem);
KernelPtr pad_kernel(Problem& problem);
KernelPtr pointwise_kernel(Problem& problem);
KernelPtr product_kernel(Problem& problem);
KernelPtr reduce_kernel(Problem& problem);
KernelPtr rows_kernel(Problem& problem);
KernelPtr window_kernel(Problem& problem);
KernelPtr winograd_kernel(Problem& problem);

/// Between any layouts of one shape. If the element types differ, both fit a float.
KernelPtr copy_kernel(const Operand& from, const Operand& to, const Target& target);
/// Copies `from` into `to`, `before` from its edges, and fills the rest of `to` with the scalar `filler`.
KernelPtr padded_copy_kernel(const Operand& from, const Operand& to, const Shape& before, const Operand& filler,
                             const Target& target);
/// Runs any node by its reference evaluation. The inputs are row-major.
KernelPtr reference_kernel(OperatorPtr op, std::vector<Operand> inputs, std::vector<Operand> outputs);

/// Whether this build has oneDNN.
bool has_onednn();

}  // namespace inferfuse::cpu
