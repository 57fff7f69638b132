#include "kernels/cuda/families/tensor_core/sources.h"

#include <algorithm>
#include <bit>

#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "kernels/cuda/codegen/hopper/tf32_parts.h"
#include "kernels/cuda/codegen/product.h"

namespace inferfuse::cuda::tensor_core {
namespace {

/// The weights of a convolution in groups, as if each group had `span` channels.
Constant widen_groups(const Constant& weights, std::int64_t span) {
  const Shape& shape = weights.type().shape;
  const std::int64_t width = shape[1];
  Tensor is_own(DataType::boolean, {shape[0], span / width, 1});
  for (std::int64_t filter = 0; filter < shape[0]; ++filter)
    is_own.elements<bool>()[filter * (span / width) + filter % span / width] = true;
  Graph scratch;
  const Value rows = reshape(scratch.add_constant(weights), {shape[0], 1, element_count(shape) / shape[0]});
  Shape wide = shape;
  wide[1] = span;
  return *reshape(where(constant(scratch, is_own), rows, 0), wide).constant();
}

}  // namespace

std::string objection_to_source(const Node& product, DataType element) {
  if (product.input(0) == product.input(1)) return "one tensor is both operands";
  const auto* conv = product.as<Conv>();
  if (conv == nullptr)
    return product.output().rank() > 4 && !shares_right_matrix(product) ? "more than two batch axes" : "";
  if (conv->groups > 1) {
    const Size channels = product.input(0).sizes()[1];
    const Size width = channels / conv->groups;
    const std::int64_t span = step_bytes / size_of(element);
    if (width == 1 || span % width != 0 || channels < span || product.output().sizes()[1] != channels ||
        product.input(1).constant() == nullptr)
      return "groups of this size";
  }
  if (conv->window.size() > 2) return "more than two spatial axes";
  const bool fits = std::ranges::all_of(conv->window, [](const WindowAxis& axis) {
    return axis.stride <= 8 && axis.span() <= 128 && axis.pad_before <= 127 && axis.pad_after <= 127;
  });
  return fits ? "" : "an im2col map cannot hold the window";
}

StackAxes result_axes(const Node& product) {
  const std::int64_t rank = product.output().rank();
  if (product.as<Conv>() != nullptr) return {{}, {}, MatrixAxes::pixels(rank)};
  if (shares_right_matrix(product)) return {{}, {}, MatrixAxes::last(rank)};
  return StackAxes::of_matrices(rank);
}

Operand weight_stack(const Problem& problem, const Node& product) {
  Operand weights = problem.operand(product.input(1));
  const std::int64_t rank = product.output().rank();
  const auto* conv = product.as<Conv>();
  if (conv != nullptr && conv->groups > 1) {
    const DataType element = weights.layout.element;
    weights = pack(widen_groups(*product.input(1).constant(), step_bytes / size_of(element)),
                   Wish{channels_last(rank), Wish::Need::matrix, element});
  }
  if (conv != nullptr) return StackAxes{{}, rank == 4 ? Axes{2, 3} : Axes{2}, {{0}, {1}}}.stack_of(weights);
  StackAxes axes = result_axes(product);
  axes.matrix = {{rank - 1}, {rank - 2}};
  return axes.stack_of(weights, product.output().sizes());
}

Source::Source(const Problem& problem, const Node& product, const Target& target)
    : left_(problem.operand(product.input(0))),
      right_(weight_stack(problem, product)),
      three_products_(element() == DataType::float32 && !target.tf32) {
  if (const auto* conv = product.as<Conv>()) {
    if (conv->groups > 1) span_ = depth();
    group_width_ = product.input(1).shape()[1];
    describe_convolution(conv->window);
  } else {
    left_ = result_axes(product).stack_of(left_, product.output().sizes());
  }
}

void Source::describe_convolution(const Window& window) {
  const std::int64_t rank = left_.layout.rank();
  const bool is_matrix =
      std::ranges::all_of(window, [](const WindowAxis& axis) { return axis == WindowAxis{1, 1, axis.dilation}; });
  if (const auto matrix = StackAxes{{}, {}, MatrixAxes::pixels(rank)}.as_stack(left_);
      matrix && is_matrix && span_ == 0) {
    left_ = *matrix;
    return;
  }
  window_ = window;
  images_ = left_.layout.shape;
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
  return ceil_div(depth() * size_of(element()), step_bytes) * (im2col_ ? right_.layout.shape[1].pin() : 1);
}

std::int64_t Source::slices() const {
  const std::int64_t spare_bytes = round_up(depth() * size_of(element()), step_bytes) - depth() * size_of(element());
  return steps() * (step_bytes / slice_bytes) - spare_bytes / slice_bytes;
}

std::int64_t Source::shortest_step_bytes() const {
  const auto depth_bytes = static_cast<std::uint64_t>(depth() * size_of(element()));
  return std::clamp(static_cast<std::int64_t>(std::bit_ceil(depth_bytes)), slice_bytes, step_bytes);
}

std::string Source::write(KernelWriter& writer, const Boxes& boxes) const {
  const auto map = [&](const Operand& operand, std::int64_t rows, const std::optional<Im2col>& gather = {}) {
    return writer.map({.tensor = operand,
                       .box_rows = rows,
                       .box_columns = boxes.row_bytes / size_of(element()),
                       .im2col = gather,
                       .rounds_to_tf32 = element() == DataType::float32 && !three_products_});
  };
  const auto terms = three_products_ ? tf32_parts(right_) : std::array{right_, right_};
  std::vector<std::string> arguments{std::string(device_type(element())), map(left_, boxes.left_rows, im2col_),
                                     map(terms[0], boxes.right_rows), std::to_string(depth())};
  if (three_products_) map(terms[1], boxes.right_rows);
  if (partner_) map(*partner_, boxes.right_rows);
  if (im2col_) {
    arguments.push_back(writer.geometry(window_, images_));
    if (span_ == 0) return instantiate("ConvolutionSource", arguments);
    writer.include("kernels/cuda/families/tensor_core/grouped_source.cuh");
    Size rows = images_[0];
    for (std::size_t i = 0; i < window_.size(); ++i) rows *= window_[i].output_size(images_[2 + i]);
    arguments.insert(arguments.end(),
                     {std::to_string(group_width_), std::to_string(images_[1].pin()), writer.number(rows),
                      writer.access(left_, MatrixAxes::last(4)), writer.access(right_, MatrixAxes::last(4))});
    return instantiate("GroupedSource", arguments);
  }
  for (const Operand* operand : {&left_, &right_}) {
    for (const int batch_axis : {1, 0})
      arguments.emplace_back(operand->layout.shape[batch_axis] > 1 ? "true" : "false");
  }
  return instantiate("MatrixSource", arguments);
}

void write_sources(KernelWriter& writer, const std::vector<Source>& sources, const Boxes& boxes) {
  std::vector<std::string> parts;
  parts.reserve(sources.size());
  for (const Source& source : sources) parts.push_back(source.write(writer, boxes));
  writer.type("Sources", instantiate("Sources", parts));
}

}  // namespace inferfuse::cuda::tensor_core
