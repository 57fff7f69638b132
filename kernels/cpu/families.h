// The kernel families. Each returns null for a request that it has no kernel for.
#pragma once

#include "graph/operators/update.h"
#include "kernels/cpu/request.h"

namespace inferfuse::cpu {

/// The kernel of the first family that has one, or null.
KernelPtr choose_kernel(Request& request);

KernelPtr attention_kernel(Request& request);
KernelPtr gather_kernel(Request& request);
KernelPtr packed_kernel(Request& request);
KernelPtr pad_kernel(Request& request);
KernelPtr pointwise_kernel(Request& request);
KernelPtr product_kernel(Request& request);
KernelPtr reduce_kernel(Request& request);
KernelPtr rows_kernel(Request& request);
KernelPtr window_kernel(Request& request);
KernelPtr winograd_kernel(Request& request);
KernelPtr winograd_line_kernel(Request& request);

KernelPtr arg_extreme_kernel(Request& request);
KernelPtr compaction_kernel(Request& request);
KernelPtr cumulative_kernel(Request& request);
KernelPtr extremes_kernel(Request& request);
KernelPtr fourier_kernel(Request& request);
KernelPtr recurrence_kernel(Request& request);
KernelPtr sample_kernel(Request& request);
KernelPtr scatter_kernel(Request& request);
KernelPtr sort_kernel(Request& request);
KernelPtr suppress_kernel(Request& request);

/// Between any layouts of one shape. If the element types differ, both fit a float.
KernelPtr copy_kernel(const Operand& from, const Operand& to, const Target& target);
/// Copies `from` into `to`, `before` from its edges, and fills the rest of `to` with the scalar `filler`.
KernelPtr padded_copy_kernel(const Operand& from, const Operand& to, const Shape& before, const Operand& filler,
                             const Target& target);
/// Writes what the anchor, a DeformConv, multiplies: row-major floats [pixels of the result, taps, channels].
KernelPtr deformed_samples_kernel(Request& request, const Operand& samples);
/// `whole` already holds the update's first input, and is overwritten.
KernelPtr update_kernel(const Update& update, const Operand& whole, const Operand& part, const Operand& starts);
/// Runs any node by its reference evaluation. The inputs are row-major.
KernelPtr reference_kernel(OperatorPtr op, std::vector<Operand> inputs, std::vector<Operand> outputs);

}  // namespace inferfuse::cpu
