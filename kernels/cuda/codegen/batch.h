// Several kernels in one NVRTC program. NVRTC's C++ front end serves one thread at a time, and spends over half of a
// kernel's turn on headers and templates that its relatives need too. A batch pays for those once.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/cuda/kernel.h"

namespace inferfuse::cuda {

/// Kernels that include the same headers with the same macros. One that takes sizes as arguments is alone, since its
/// headers name it.
using Batch = std::vector<const Kernel*>;

/// Deals out distinct kernels so that `threads` threads, which take the batches in order, finish at about the same
/// time. Within a batch they keep their order.
std::vector<Batch> make_batches(std::span<const Kernel* const> kernels, int threads);

/// What to compile for a batch. For a batch of one, that is the kernel's own source.
Kernel joined(const Batch& batch);

/// The name that the batch's kernel at `position` has in the compiled code.
std::string function_name(const Batch& batch, std::size_t position);

}  // namespace inferfuse::cuda
