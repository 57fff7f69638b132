// What the lists of kernel cases share.
#pragma once

#include "graph/tensors/layout.h"
#include "tests/kernels/cuda/kernel_cases.h"

namespace inferfuse::cuda {

constexpr DataType half = DataType::float16;

/// Makes `x` an output with its channels last in memory, as it would lie inside a network.
inline Values inner(Value x) { return {transpose(x, channels_last(x.rank()))}; }

inline Value image(TestGraph& t, const Shape& shape) { return t.channels_last_input(shape, half); }
inline Value relu(Value x) { return max(x, 0); }

inline Values residual_block(TestGraph& t, const Shape& shape, std::int64_t filters, const Window& window,
                             DataType type = half) {
  const Value y = t.biased(t.conv(t.channels_last_input(shape, type), filters, window));
  return inner(relu(y + t.channels_last_input(y.shape(), type)));
}

/// Those of the families that detectors, segmenters and generators need.
std::vector<KernelCase> halo_cases();
std::vector<KernelCase> resampling_cases();
std::vector<KernelCase> statistics_cases();
/// Those of recurrence, selection, sampling and transforms.
std::vector<KernelCase> operator_cases();

std::vector<KernelCase> packed_cases();

}  // namespace inferfuse::cuda
