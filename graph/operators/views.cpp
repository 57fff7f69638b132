#include "graph/operators/views.h"

#include <algorithm>

#include "graph/support/fail.h"

namespace inferfuse {

std::vector<Tensor> View::evaluate(Tensors inputs) const {
  const Tensor& input = inputs[0];
  const std::optional<Layout> layout = apply(Layout::dense(type_of(input)));
  if (!layout) failed("{} cannot view a dense {}", name(), to_string(input.shape()));
  if (layout->is_dense() && element_count(layout->shape) == input.size()) return {input.reshaped(layout->shape)};
  return {gather_elements(input.bytes().data(), *layout)};
}

std::string Reshape::attributes() const { return to_string(shape); }

std::vector<TensorType> Reshape::infer(TensorTypes inputs) const {
  if (element_count(shape) != element_count(inputs[0].shape)) {
    invalid("cannot reshape {} to {}", to_string(inputs[0].shape), to_string(shape));
  }
  return {{inputs[0].element, shape}};
}

std::string Transpose::attributes() const { return to_string(permutation); }

std::vector<TensorType> Transpose::infer(TensorTypes inputs) const {
  if (!std::ranges::is_permutation(permutation, all_axes(std::ssize(inputs[0].shape)))) {
    invalid("{} is no permutation of the axes of {}", to_string(permutation), to_string(inputs[0].shape));
  }
  return {{inputs[0].element, select_axes(inputs[0].shape, permutation)}};
}

std::string Slice::attributes() const {
  return fmt::format("axis={} start={} size={} step={}", axis, start, size, step);
}

std::vector<TensorType> Slice::infer(TensorTypes inputs) const {
  TensorType result = inputs[0];
  const auto fits = [&](std::int64_t extent) {
    if (size <= 0 || start < 0 || start >= extent) return size == 0;
    return size - 1 <= (step > 0 ? (extent - 1 - start) / step : -(start / step));
  };
  if (axis < 0 || axis >= std::ssize(result.shape) || step == 0 || !fits(result.shape[axis])) {
    invalid("the slice {} lies outside {}", attributes(), to_string(result.shape));
  }
  result.shape[axis] = size;
  return {result};
}

std::string Broadcast::attributes() const { return to_string(shape); }

std::vector<TensorType> Broadcast::infer(TensorTypes inputs) const {
  return {{inputs[0].element, Layout::dense(inputs[0]).broadcast(shape).shape}};
}

}  // namespace inferfuse
