#include "graph/operators/gather.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {

std::string Gather::attributes() const { return fmt::format("axis={}", axis); }

std::vector<SizedType> Gather::infer(SizedTypes inputs) const {
  SizedType result = inputs[0];
  const SizedType& indices = inputs[1];
  if (axis < 0 || axis >= std::ssize(result.shape)) invalid("{} has no axis {}", to_string(result.shape), axis);
  if (indices.element != DataType::int32 && indices.element != DataType::int64) {
    invalid("indices must be int32 or int64, not {}", to_string(indices));
  }
  result.shape.insert(result.shape.erase(result.shape.begin() + axis), indices.shape.begin(), indices.shape.end());
  return {result};
}

std::vector<Tensor> Gather::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  const std::span<const std::int64_t> shape = inputs[0].shape();
  const std::int64_t extent = shape[axis];
  std::vector<std::int64_t> indices = to_integers(inputs[1]);
  for (std::int64_t& index : indices) {
    if (index < -extent || index >= extent) failed("index {} is outside an axis of size {}", index, extent);
    if (index < 0) index += extent;
  }

  Tensor result(type.element, type.shape);
  const std::int64_t slice_bytes = element_count(shape.subspan(axis + 1)) * size_of(type.element);
  const std::byte* source = inputs[0].bytes().data();
  const std::span<std::byte> bytes = result.bytes();
  for (auto destination = bytes.begin(); destination != bytes.end(); source += extent * slice_bytes) {
    for (const std::int64_t index : indices) {
      destination = std::copy_n(source + index * slice_bytes, slice_bytes, destination);
    }
  }
  return {result};
}

}  // namespace inferfuse
