// What the lists of kernel cases share.
#pragma once

#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pool.h"
#include "graph/tensors/element.h"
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

/// Powers of two as scales make many ties, and keep the reference exact.
inline Value codes(Value x, double scale, DataType type, double zero) {
  return cast(pointwise(Primitive::round, {x / scale}) + zero, type);
}

inline Value quantised(Value x, double scale, DataType type, double zero) {
  return dequantise(codes(x, scale, type, zero), scale, zero);
}

/// A dequantised input with its channels last, whose integers cover their type.
inline Value bytes(TestGraph& t, const Shape& shape, DataType type, double zero) {
  const Axes order = channels_last(std::ssize(shape));
  std::vector<double> numbers(element_count(shape));
  for (double& number : numbers) number = static_cast<double>(t.between(0, 255) - (type == DataType::int8 ? 128 : 0));
  const Value stored = t.input(make_tensor(type, select_axes(shape, order), numbers));
  return dequantise(transpose(stored, invert_permutation(order)), 0.25, zero);
}

inline Value quantised_conv(TestGraph& t, Value x, std::int64_t filters, const Window& window,
                            std::int64_t groups = 1) {
  Shape shape{filters, x.shape()[1] / groups};
  for (const WindowAxis& axis : window) shape.push_back(axis.size);
  return t.biased(apply(Conv(window, groups), {x, t.quantised_weights(shape, 0)}));
}

// product_cases.cpp
std::vector<KernelCase> tensor_core_cases();
std::vector<KernelCase> mma_cases();
std::vector<KernelCase> tiled_cases();
// quantised_cases.cpp
std::vector<KernelCase> quantised_cases();
// attention_cases.cpp
std::vector<KernelCase> attention_cases();
// fused_cases.cpp
std::vector<KernelCase> cross_layer_cases();
std::vector<KernelCase> stem_cases();
std::vector<KernelCase> depthwise_cases();
std::vector<KernelCase> chain_cases();
// image_cases.cpp
std::vector<KernelCase> halo_cases();
std::vector<KernelCase> quantised_halo_cases();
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
