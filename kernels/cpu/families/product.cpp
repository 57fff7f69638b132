// Convolutions and matrix multiplications, described as the operands of one blocked product.

#include <algorithm>

#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/deform_conv.h"
#include "graph/operators/matmul.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/integer_kernel.h"
#include "kernels/cpu/product_kernel.h"

namespace inferfuse::cpu {
namespace {

/// An image with so few channels is read as it lies, even with its channels first.
constexpr std::int64_t few_channels = 4;

Operand zero() {
  Operand operand{Layout::dense({DataType::float32, {}}), -1, allocate_aligned(sizeof(float))};
  *operand.floats({}) = 0;
  return operand;
}

/// Large strides or dilations let a small convolution have more padding than any memory holds.
bool is_mostly_padding(const Node& node, const Window& window) {
  const Shape& shape = node.input(0).shape();
  auto padded = static_cast<double>(shape[0] * shape[1]);
  for (std::size_t axis = 0; axis < window.size(); ++axis)
    padded *= static_cast<double>(shape[axis + 2] + window[axis].pad_before + window[axis].pad_after);
  return padded > 0x1p22 + 64 * static_cast<double>(element_count(shape) + element_count(node.output().shape()));
}

DataType left_element(const Node& product) {
  return is_quantised_product(product) ? product.input(0).element() : DataType::float32;
}

/// The left operand in the type that is multiplied, with adjacent elements along the last axis of `order`.
Operand adjacent_left(Request& request, const Axes& order) {
  const Value x = request.anchor->input(0);
  if (!is_quantised_product(*request.anchor)) return adjacent_floats(request, x, order);
  return request.layout_of(x).strides[order.back()] == 1 ? request.input(x)
                                                         : request.input_as(x, Layout::ordered(x.type(), order));
}

/// Whether a quantised product has the operands that the rule multiply-bytes gives it.
bool has_integer_operands(const Node& product) {
  const Value weights = product.input(1);
  return product.inputs().size() >= 3 && is_8_bit(product.input(0).element()) && weights.constant() != nullptr &&
         (weights.element() == DataType::int8 || weights.element() == DataType::int16) &&
         (product.as<Conv>() != nullptr || weights.rank() == 2);
}

/// The convolution's input with its padding in place, and the kernel, if any, that puts it so.
std::pair<Operand, KernelPtr> padded_input(Request& request, const Window& window) {
  const Value x = request.anchor->input(0);
  const Layout layout = request.layout_of(x);
  const bool stays = x.shape()[1] <= few_channels && !is_quantised_product(*request.anchor);
  Shape shape = x.shape();
  Shape before(2);
  for (const WindowAxis& axis : window) {
    shape[before.size()] += axis.pad_before + axis.pad_after;
    before.push_back(axis.pad_before);
  }
  if (shape == x.shape()) {
    const bool readable = stays && layout.element == DataType::float32;
    return {readable ? request.input(x) : adjacent_left(request, channels_last(x.rank())), nullptr};
  }
  const Operand padded = request.workspace(
      Layout::ordered({left_element(*request.anchor), shape}, stays ? layout.order() : channels_last(x.rank())));
  const Operand filler = is_quantised_product(*request.anchor) ? request.input(request.anchor->input(2)) : zero();
  return {padded, padded_copy_kernel(request.input(x), padded, before, filler, request.target)};
}

/// A matrix for each group. `depth_order` nests the axes of one filter.
RightMatrices filter_matrices(Value filters, std::int64_t groups, const Axes& depth_order) {
  const auto view = [=](const Layout& weights) {
    const std::int64_t columns = weights.shape[0] / groups;
    Layout matrices{weights.element, {groups}, {columns * weights.strides[0]}, weights.offset};
    for (const std::int64_t axis : depth_order) {
      matrices.shape.push_back(weights.shape[axis + 1]);
      matrices.strides.push_back(weights.strides[axis + 1]);
    }
    matrices.shape.push_back(columns);
    matrices.strides.push_back(weights.strides[0]);
    return matrices;
  };
  return {filters, view, 1, {Shape{groups}, Shape{1}}};
}

/// Each group is a batch, each output pixel a row, and each channel of each tap a step of the depth.
KernelPtr convolution(Request& request, const Conv& conv) {
  if (is_mostly_padding(*request.anchor, conv.window)) return nullptr;
  auto [x, staging] = padded_input(request, conv.window);
  const Shape& strides = x.layout.strides;
  const Shape& result = request.anchor->output().shape();
  const std::int64_t channels = x.layout.shape[1] / conv.groups;

  Layout pixels{{}, {result[0]}, {strides[0]}};
  Layout taps{{}, {channels}, {strides[1]}};
  for (std::size_t axis = 0; axis < conv.window.size(); ++axis) {
    pixels.shape.push_back(result[axis + 2]);
    pixels.strides.push_back(strides[axis + 2] * conv.window[axis].stride);
    taps.shape.push_back(conv.window[axis].size);
    taps.strides.push_back(strides[axis + 2] * conv.window[axis].dilation);
  }
  // The depth follows the input through memory. Integers are read in runs of adjacent channels.
  Axes depth_order = taps.order();
  if (conv.quantised) {
    std::erase(depth_order, 0);
    depth_order.push_back(0);
  }
  LeftMatrices left{x,
                    {Shape{conv.groups}, Shape{channels * strides[1]}},
                    {pixels, 0, pixels.rank()},
                    {taps.transposed(depth_order), 0, taps.rank()},
                    std::move(staging)};

  const RightMatrices right = filter_matrices(request.anchor->input(1), conv.groups, depth_order);
  if (conv.quantised) return integer_kernel(request, std::move(left), right, channels_last(std::ssize(result)));
  return std::make_unique<ProductKernel>(request, std::move(left), right, Batching::side_by_side,
                                         channels_last(std::ssize(result)));
}

KernelPtr deformed_convolution(Request& request, const DeformConv& conv) {
  const Shape& result = request.anchor->output().shape();
  const std::int64_t pixels = element_count(result) / result[1];
  const std::int64_t taps = tap_count(conv.window);
  const std::int64_t channels = request.anchor->input(0).shape()[1];
  const Operand samples = request.workspace(Layout::dense({DataType::float32, {pixels, taps, channels}}));
  LeftMatrices left{samples,
                    {Shape{conv.groups}, Shape{channels / conv.groups}},
                    {Shape{pixels}, Shape{taps * channels}},
                    {Shape{taps, channels / conv.groups}, Shape{channels, 1}},
                    deformed_samples_kernel(request, samples)};
  Axes depth_order = all_axes(std::ssize(result) - 1);
  std::ranges::rotate(depth_order, depth_order.begin() + 1);
  return std::make_unique<ProductKernel>(request, std::move(left),
                                         filter_matrices(request.anchor->input(1), conv.groups, depth_order),
                                         Batching::side_by_side, channels_last(std::ssize(result)));
}

KernelPtr matrix_product(Request& request) {
  const Value a = request.anchor->input(0);
  const Value b = request.anchor->input(1);
  const std::int64_t rank = request.result().rank();
  Shape left_shape = request.result().shape();
  left_shape.back() = a.shape().back();
  const Operand operand = adjacent_left(request, all_axes(a.rank()));
  const Layout layout = operand.layout.broadcast(left_shape);

  // With a single right matrix, the batches are just more rows.
  const Shape matrices(b.shape().begin(), b.shape().end() - 2);
  const std::int64_t batch_rank = element_count(matrices) == 1 ? 0 : rank - 2;
  const Layout numbers = Layout::dense({b.element(), matrices}).broadcast({left_shape.begin(), left_shape.end() - 2});
  LeftMatrices left{operand, {layout, 0, batch_rank}, {layout, batch_rank, rank - 1}, {layout, rank - 1, rank}};
  const RightMatrices right{b, std::identity{}, b.rank() - 2, {numbers, 0, batch_rank}};
  if (is_quantised_product(*request.anchor)) return integer_kernel(request, std::move(left), right, all_axes(rank));
  return std::make_unique<ProductKernel>(request, std::move(left), right, Batching::stacked, all_axes(rank));
}

}  // namespace

KernelPtr product_kernel(Request& request) {
  if (request.anchor == nullptr || !computes_as_float(request.anchor->output().element())) return nullptr;
  if (is_quantised_product(*request.anchor) && !has_integer_operands(*request.anchor)) return nullptr;
  if (const auto* conv = request.anchor_as<Conv>()) return convolution(request, *conv);
  if (const auto* conv = request.anchor_as<DeformConv>()) return deformed_convolution(request, *conv);
  return request.anchor_as<MatMul>() != nullptr ? matrix_product(request) : nullptr;
}

}  // namespace inferfuse::cpu
