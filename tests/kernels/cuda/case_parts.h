// What the lists of kernel cases share.
#pragma once

#include "graph/operators/matmul.h"
#include "graph/operators/pool.h"
#include "graph/tensors/layout.h"
#include "tests/kernels/cuda/kernel_cases.h"

namespace inferfuse::cuda {

constexpr DataType half = DataType::float16;

/// Makes `x` an output with its channels last in memory, as it would lie inside a network.
inline Values inner(Value x) { return {transpose(x, channels_last(x.rank()))}; }

inline Value image(TestGraph& t, const Shape& shape) { return t.channels_last_input(shape, half); }
inline Value relu(Value x) { return max(x, 0); }
inline Value matmul(Value a, Value b) { return apply(MatMul(), {a, b}); }
inline Value max_pool(Value x, const Window& window) { return apply(Pool(Pool::Kind::max, window), {x}); }

inline Values residual_block(TestGraph& t, const Shape& shape, std::int64_t filters, const Window& window,
                             DataType type = half) {
  const Value y = t.biased(t.conv(t.channels_last_input(shape, type), filters, window));
  return inner(relu(y + t.channels_last_input(y.shape(), type)));
}

// product_cases.cpp
std::vector<KernelCase> tensor_core_cases();
std::vector<KernelCase> quantised_cases();
std::vector<KernelCase> mma_cases();
std::vector<KernelCase> tiled_cases();
// attention_cases.cpp
std::vector<KernelCase> attention_cases();
// fused_cases.cpp
std::vector<KernelCase> cross_layer_cases();
std::vector<KernelCase> stem_cases();
std::vector<KernelCase> depthwise_cases();
std::vector<KernelCase> chain_cases();
// image_cases.cpp
std::vector<KernelCase> halo_cases();
std::vector<KernelCase> deformable_cases();
std::vector<KernelCase> resampling_cases();
std::vector<KernelCase> statistics_cases();
// packed_cases.cpp
std::vector<KernelCase> packed_cases();
// token_cases.cpp
std::vector<KernelCase> token_cases();
// operator_cases.cpp
std::vector<KernelCase> operator_cases();
// basic_cases.cpp
std::vector<KernelCase> window_cases();
std::vector<KernelCase> other_cases();

}  // namespace inferfuse::cuda
