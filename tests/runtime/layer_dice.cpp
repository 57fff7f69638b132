#include "tests/runtime/layer_dice.h"

#include <cmath>
#include <ranges>

#include "graph/element.h"
#include "graph/quantised.h"

namespace inferfuse {
namespace {

using enum DataType;
using enum LayerDescriptor::Product;
using Kind = LayerDescriptor::Activation::Kind;

Dims to_dims(const Shape& numbers) {
  Dims dims;
  for (const std::int64_t number : numbers) dims.push_back(number);
  return dims;
}

/// The layout that kernels like best for an output.
Axes output_order(const LayerDescriptor& layer) {
  const std::int64_t rank = std::ssize(layer.output_shape());
  return layer.product == gemm ? all_axes(rank) : channels_last(rank);
}

/// How many products each result sums.
double depth_of(const LayerDescriptor& layer) {
  const Dims shape = layer.output_shape();
  return layer.operations() / 2 / static_cast<double>(element_count({shape.begin(), shape.end()}));
}

}  // namespace

std::int64_t LayerDice::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(random_() % (high - low + 1));
}

std::int64_t LayerDice::near_an_edge(std::int64_t most) {
  if (one_in(6)) return between(1, 8);
  const auto tile = std::min(one_of<std::int64_t>({16, 32, 64, 128, 256}), most);
  const std::int64_t edge = tile * between(1, std::min<std::int64_t>(most / tile, 5));
  return edge + one_of({-8, -1, 0, 0, 1, 8});
}

void LayerDice::draw_convolution(LayerDescriptor& layer) {
  const bool transposed = layer.product == transposed_convolution;
  const std::int64_t rank = one_of({1, 2, 2, 2, 3});
  std::int64_t channels = near_an_edge(256);
  std::int64_t filters = near_an_edge(256);
  if (one_in(3)) {
    channels = one_of({1, 1, 2, 3, 4, 8, 16, 24});
    filters = one_in(3) ? between(1, 17) : channels;
    layer.groups = one_of({2, 3, 8, 16, 33});
  }
  layer.input.shape = {between(1, 3), channels * layer.groups};
  layer.weights.shape = transposed ? Dims{channels * layer.groups, filters} : Dims{filters * layer.groups, channels};
  if (one_in(4)) layer.auto_pad = one_of({LayerDescriptor::AutoPad::same_upper, LayerDescriptor::AutoPad::same_lower});

  const bool is_pointwise = one_in(5);
  const std::int64_t longest = rank == 1 ? 140 : rank == 2 ? 17 : 6;
  Shape pads(2 * rank);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const std::int64_t size = is_pointwise ? 1 : one_of({1, 2, 3, 3, 4, 5});
    const std::int64_t stride = one_of({1, 1, 1, 2, 2, 3});
    const std::int64_t dilation = one_of({1, 1, 1, 2, 3});
    const std::int64_t span = (size - 1) * dilation + 1;
    const std::int64_t extent = between(1, longest);
    std::int64_t& before = pads[axis] = between(0, is_pointwise ? 0 : span);
    std::int64_t& after = pads[rank + axis] = between(0, is_pointwise ? 0 : span);
    if (transposed && before + after >= (extent - 1) * stride + span) before = after = 0;
    if (!transposed) after = std::max(after, span - extent - before);
    layer.input.shape.push_back(extent);
    layer.weights.shape.push_back(size);
    layer.strides.push_back(stride);
    layer.dilations.push_back(dilation);
    if (transposed) layer.output_padding.push_back(between(0, stride - 1));
  }
  if (layer.auto_pad == LayerDescriptor::AutoPad::none) layer.pads = to_dims(pads);
  draw_layout(layer.input, channels_last(rank + 2));
  draw_layout(layer.weights, channels_last(rank + 2));
}

void LayerDice::draw_inner_product(LayerDescriptor& layer) {
  const std::int64_t rank = between(2, 5);
  const std::int64_t channels = near_an_edge(rank == 2 ? 2048 : 128);
  layer.input.shape = {one_in(2) ? between(1, 9) : near_an_edge(256), channels};
  layer.weights.shape = {near_an_edge(256), channels};
  for (std::int64_t axis = 2; axis < rank; ++axis) {
    layer.input.shape.push_back(between(1, 4));
    layer.weights.shape.push_back(layer.input.shape[axis]);
  }
  draw_layout(layer.input, channels_last(rank));
  draw_layout(layer.weights, channels_last(rank));
}

void LayerDice::draw_gemm(LayerDescriptor& layer) {
  const std::int64_t batch_axes = one_of({0, 0, 1, 1, 2, 3});
  const bool shares_weights = one_in(3);
  for (std::int64_t axis = 0; axis < batch_axes; ++axis) {
    const std::int64_t size = between(2, 3);
    layer.input.shape.push_back(one_in(5) ? 1 : size);
    if (!shares_weights) layer.weights.shape.push_back(one_in(5) ? 1 : size);
  }
  const std::int64_t depth = near_an_edge(2048);
  for (const std::int64_t size : {near_an_edge(512), depth}) layer.input.shape.push_back(size);
  for (const std::int64_t size : {depth, near_an_edge(512)}) layer.weights.shape.push_back(size);

  Axes column_major = all_axes(std::ssize(layer.weights.shape));
  std::swap(column_major.back(), column_major.rbegin()[1]);
  draw_layout(layer.input, all_axes(batch_axes + 2));
  draw_layout(layer.weights, column_major);
  for (TensorDescriptor* tensor : {&layer.input, &layer.weights}) {
    Shape strides(tensor->strides.begin(), tensor->strides.end());
    if (strides.size() > 2 && one_in(5)) strides[0] = 0;
    tensor->strides = to_dims(strides);
  }
}

void LayerDice::draw_layout(TensorDescriptor& tensor, Axes usual) {
  Axes order = one_in(5) ? all_axes(std::ssize(usual)) : std::move(usual);
  if (one_in(5)) {
    for (std::int64_t i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[between(0, i)]);
  }
  // Gaps that keep rows aligned let the fastest kernels use the tensor as it is.
  const std::int64_t unit = one_of({1, 16});
  const bool has_gaps = one_in(2);
  Shape strides(order.size());
  std::int64_t stride = has_gaps && unit == 1 && one_in(4) ? 2 : 1;
  for (const std::int64_t axis : order | std::views::reverse) {
    strides[axis] = stride;
    stride = round_up(stride * tensor.shape[axis], unit);
    if (has_gaps && (axis == order.back() || one_in(3))) stride += unit * between(1, 3);
  }
  tensor.strides = to_dims(strides);
  tensor.alignment = one_in(5) ? size_of(tensor.type) * between(1, 2) : one_of({16, 256});
}

void LayerDice::draw_quantisation(TensorDescriptor& tensor) {
  if (is_floating(tensor.type)) return;
  tensor.scale = one_of({0.5F, 1.0F, 2.0F});
  if (one_in(2)) tensor.zero_point = static_cast<int>(between(0, 255)) - (tensor.type == uint8 ? 0 : 128);
}

void LayerDice::draw_epilogue(LayerDescriptor& layer) {
  const DataType own = layer.input.type;
  const auto any_type = [&] { return one_in(4) ? float32 : is_8_bit(own) ? one_of({int8, uint8}) : own; };
  const Dims shape = layer.output_shape();
  const auto full_tensor = [&](DataType type) {
    TensorDescriptor tensor{type, shape};
    draw_layout(tensor, output_order(layer));
    draw_quantisation(tensor);
    return tensor;
  };
  layer.output = full_tensor(any_type());
  // Sums of 8-bit numbers spread over about as many steps as the output has.
  if (is_8_bit(own)) layer.output.scale *= std::exp2(std::round(std::log2(depth_of(layer)) / 2) + 2);

  const DataType bias = is_8_bit(own) ? one_of({int32, float32}) : any_type();
  const std::int64_t channels = layer.product == gemm ? shape.end()[-1] : shape[1];
  if (!one_in(4))
    layer.bias = one_in(5) ? full_tensor(bias) : TensorDescriptor{bias, one_in(4) ? Dims{} : Dims{channels}};
  if (one_in(2)) layer.residual = full_tensor(any_type());
  layer.alpha = one_of({1.0F, 1.0F, 2.0F, -0.5F});
  layer.beta = one_of({1.0F, 1.0F, -2.0F});
  layer.gamma = one_of({1.0F, 1.0F, 0.5F, -1.0F});
  layer.activation = one_of<LayerDescriptor::Activation>(
      {{Kind::none}, {Kind::none}, {Kind::relu}, {Kind::leaky_relu, 0.25}, {Kind::clip, -24, 4096}});
}

LayerDescriptor LayerDice::layer(DataType type, double operations) {
  const auto product =
      one_of({convolution, convolution, convolution, transposed_convolution, inner_product, gemm, gemm});
  for (;;) {
    LayerDescriptor drawn{product, {type == int8 ? one_of({int8, uint8}) : type}, {type}};
    if (product == gemm) {
      draw_gemm(drawn);
    } else if (product == inner_product) {
      draw_inner_product(drawn);
    } else {
      draw_convolution(drawn);
    }
    if (drawn.operations() > operations || drawn.bytes() > operations / 8) continue;
    draw_quantisation(drawn.input);
    if (one_in(4)) draw_quantisation(drawn.weights);
    draw_epilogue(drawn);
    return drawn;
  }
}

Tensor LayerDice::draw_elements(const TensorDescriptor& tensor, double limit, bool whole_numbers) {
  const Shape shape = stored_layout(tensor).shape;
  const auto steps = whole_numbers ? static_cast<std::int64_t>(limit) : 1 << 23;
  const double unit = limit / static_cast<double>(steps);
  const double centre = is_floating(tensor.type) ? 0 : tensor.zero_point;
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = centre + unit * static_cast<double>(between(-steps, steps));
  return make_tensor(tensor.type, shape, values);
}

LayerProblem LayerDice::problem(const LayerDescriptor& layer, bool exact) {
  LayerProblem drawn{layer};
  const bool is_quantised = is_8_bit(layer.input.type);
  drawn.is_exact = exact = exact || is_quantised;
  drawn.input = draw_elements(layer.input, is_quantised ? 160 : 2, exact);
  drawn.weights = draw_elements(layer.weights, is_quantised ? 3 : exact ? 1 : 0.5 / std::sqrt(depth_of(layer)), exact);
  if (layer.bias) drawn.bias = draw_elements(*layer.bias, is_quantised ? 100 : 2, exact);
  if (layer.residual) drawn.residual = draw_elements(*layer.residual, is_quantised ? 100 : 2, exact);
  drawn.constant_weights = !one_in(3);
  drawn.constant_bias = !one_in(3);
  if (one_in(is_quantised ? 2 : 5)) {
    const Dims shape = layer.output_shape();
    drawn.scales.resize(layer.product == gemm ? shape.end()[-1] : shape[1]);
    for (float& scale : drawn.scales) scale = one_of({0.5F, 1.0F, 2.0F});
  }
  if (!exact) drawn.layer.activation = {static_cast<Kind>(between(0, static_cast<int>(Kind::gelu_tanh))), 0.3F, 0.6F};
  return drawn;
}

}  // namespace inferfuse
