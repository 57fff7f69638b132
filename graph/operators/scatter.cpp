#include "graph/operators/scatter.h"

#include <array>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

template <class T>
Tensor scatter(Scatter::Kind kind, Tensors inputs, DataType wide) {
  const Tensor data = inputs[0].cast(wide);
  const Tensor updates = inputs[2].cast(wide);
  Tensor result(wide, data.shape());
  std::ranges::copy(data.bytes(), result.bytes().begin());

  const std::int64_t extent = data.shape()[0];
  const std::int64_t width = element_count(std::span(data.shape()).subspan(1));
  const T* update = updates.elements<T>().data();
  for (const std::int64_t index : inputs[1].elements<std::int64_t>()) {
    if (index < -extent || index >= extent) failed("index {} is outside an axis of size {}", index, extent);
    for (T& element : result.elements<T>().subspan((index < 0 ? index + extent : index) * width, width)) {
      element = combined(kind, element, *update++);
    }
  }
  return result.cast(inputs[0].type());
}

}  // namespace

std::string Scatter::attributes() const {
  constexpr std::array names{"replace", "add", "multiply", "min", "max"};
  return names.at(static_cast<std::size_t>(kind));
}

std::vector<SizedType> Scatter::infer(SizedTypes inputs) const {
  const SizedType& indices = inputs[1];
  if (inputs[0].shape.empty() || indices.element != DataType::int64 || indices.shape.size() != 1) {
    invalid("cannot scatter into {} at indices of {}", to_string(inputs[0]), to_string(indices));
  }
  SizedType updates = inputs[0];
  updates.shape[0] = indices.shape[0];
  if (inputs[2] != updates) invalid("the updates must be {}, not {}", to_string(updates), to_string(inputs[2]));
  return {inputs[0]};
}

std::vector<Tensor> Scatter::evaluate(Tensors inputs) const {
  if (is_floating(inputs[0].type())) return {scatter<double>(kind, inputs, DataType::float64)};
  if (inputs[0].type() == DataType::uint64) return {scatter<std::uint64_t>(kind, inputs, DataType::uint64)};
  return {scatter<std::int64_t>(kind, inputs, DataType::int64)};
}

}  // namespace inferfuse
