#include "kernels/cuda/tensor_core/sources.h"

#include <algorithm>

#include "graph/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/reinterpret.h"
#include "kernels/cuda/hopper/limits.h"

namespace inferfuse::cuda::tensor_core {
namespace {

/// Whether one right matrix serves all rows, so that the left operand's batch axes are simply more rows.
bool shares_right_matrix(const Node& matmul) { return matmul.input(1).rank() == 2; }

/// Constant float32 weights rounded to tf32, and what that leaves over.
std::array<Operand, 2> high_and_low_parts(const Operand& weights) {
  Graph scratch;
  const Value whole = scratch.add_constant(*weights.constant());
  const Value bits = apply(Reinterpret(DataType::int32), {whole});
  // The largest floats would round to infinity.
  const Value rounded = where(less(abs(whole), 1e38), bits + 0x1000, bits);
  const Value high = apply(Reinterpret(DataType::float32), {pointwise(Primitive::bit_and, {rounded, double{~0x1fff}})});
  return {{{*high.constant(), weights.layout}, {*(whole - high).constant(), weights.layout}}};
}

}  // namespace

std::string objection_to_source(const Node& product) {
  if (product.input(0) == product.input(1)) return "one tensor is both operands";
  const auto* conv = product.as<Conv>();
  if (conv == nullptr)
    return product.output().rank() > 4 && !shares_right_matrix(product) ? "more than two batch axes" : "";
  if (conv->groups > 1) return "groups";
  if (conv->window.size() > 2) return "more than two spatial axes";
  const bool fits = std::ranges::all_of(conv->window, [](const WindowAxis& axis) {
    return axis.stride <= 8 && axis.span() <= 128 && axis.pad_before <= 127 && axis.pad_after <= 127;
  });
  return fits ? "" : "an im2col map cannot hold the window";
}

Wish source_wish(const Node& product, int side, DataType element) {
  const std::int64_t rank = product.input(side).rank();
  if (product.as<Conv>() != nullptr)
    return {channels_last(rank), side == 0 ? Wish::Need::aligned : Wish::Need::matrix, element};
  Axes order = all_axes(rank);
  if (side == 1) std::swap(order[rank - 1], order[rank - 2]);
  return {order, shares_right_matrix(product) ? Wish::Need::matrix : Wish::Need::aligned, element};
}

StackAxes result_axes(const Node& product) {
  const std::int64_t rank = product.output().rank();
  if (product.as<Conv>() != nullptr) return {{}, {}, MatrixAxes::pixels(rank)};
  if (shares_right_matrix(product)) return {{}, {}, MatrixAxes::last(rank)};
  return StackAxes::of_matrices(rank);
}

Operand weight_stack(const Problem& problem, const Node& product) {
  const Operand& weights = problem.operand(product.input(1));
  const std::int64_t rank = product.output().rank();
  if (product.as<Conv>() != nullptr)
    return StackAxes{{}, rank == 4 ? Axes{2, 3} : Axes{2}, {{0}, {1}}}.stack_of(weights);
  StackAxes axes = result_axes(product);
  axes.matrix = {{rank - 1}, {rank - 2}};
  return axes.stack_of(weights, product.output().shape());
}

Source::Source(const Problem& problem, const Node& product, const Target& target)
    : left_(problem.operand(product.input(0))),
      right_(weight_stack(problem, product)),
      three_products_(element() == DataType::float32 && !target.tf32) {
  if (const auto* conv = product.as<Conv>()) {
    describe_convolution(conv->window);
  } else {
    left_ = result_axes(product).stack_of(left_, product.output().shape());
  }
}

void Source::describe_convolution(const Window& window) {
  const std::int64_t rank = left_.layout.rank();
  const bool is_matrix =
      std::ranges::all_of(window, [](const WindowAxis& axis) { return axis == WindowAxis{1, 1, axis.dilation}; });
  if (const auto matrix = StackAxes{{}, {}, MatrixAxes::pixels(rank)}.as_stack(left_); matrix && is_matrix) {
    left_ = *matrix;
    return;
  }
  geometry_ = geometry_type(window, left_.layout.shape);
  left_ = StackAxes{{0}, rank == 4 ? Axes{2} : Axes{}, {{rank - 1}, {1}}}.stack_of(left_);
  im2col_ = Im2col{{}, {}, {1, 1}};
  for (std::size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[window.size() - 1 - i];
    im2col_->lower_corner.at(i) = static_cast<int>(-axis.pad_before);
    im2col_->upper_corner.at(i) = static_cast<int>(axis.pad_after - (axis.span() - 1));
    im2col_->strides.at(i) = static_cast<int>(axis.stride);
  }
}

std::int64_t Source::steps() const {
  return ceil_div(left_.layout.shape[3] * size_of(element()), step_bytes) * (im2col_ ? right_.layout.shape[1] : 1);
}

std::int64_t Source::slices() const {
  const std::int64_t spare_bytes =
      round_up(left_.layout.shape[3] * size_of(element()), step_bytes) - left_.layout.shape[3] * size_of(element());
  return steps() * (step_bytes / slice_bytes) - spare_bytes / slice_bytes;
}

std::string Source::write(KernelWriter& writer, std::int64_t left_rows, std::int64_t right_rows) const {
  const std::int64_t step = step_bytes / size_of(element());
  const bool is_float32 = element() == DataType::float32;
  const auto right_map = [&](const Operand& weights) {
    return writer.map({.tensor = weights, .box_rows = right_rows, .box_columns = step, .rounds_to_tf32 = is_float32});
  };
  const auto parts = three_products_ ? high_and_low_parts(right_) : std::array{right_, right_};
  std::vector<std::string> arguments{std::string(device_type(element())),
                                     writer.map({.tensor = left_,
                                                 .box_rows = left_rows,
                                                 .box_columns = step,
                                                 .im2col = im2col_,
                                                 .rounds_to_tf32 = is_float32 && !three_products_}),
                                     right_map(parts[0]), std::to_string(left_.layout.shape[3])};
  if (three_products_) right_map(parts[1]);
  if (im2col_) {
    arguments.push_back(geometry_);
    return instantiate("ConvolutionSource", arguments);
  }
  for (const Operand* operand : {&left_, &right_}) {
    for (const int batch_axis : {1, 0})
      arguments.emplace_back(operand->layout.shape[batch_axis] > 1 ? "true" : "false");
  }
  return instantiate("MatrixSource", arguments);
}

void write_sources(KernelWriter& writer, const std::vector<Source>& sources, std::int64_t left_rows,
                   std::int64_t right_rows) {
  std::vector<std::string> parts;
  parts.reserve(sources.size());
  for (const Source& source : sources) parts.push_back(source.write(writer, left_rows, right_rows));
  writer.type("Sources", instantiate("Sources", parts));
}

}  // namespace inferfuse::cuda::tensor_core
