#include "graph/operators/compaction.h"

#include "graph/support/fail.h"

namespace inferfuse {

std::vector<SizedType> CountTrue::infer(SizedTypes inputs) const {
  if (inputs[0].element != DataType::boolean) invalid("a mask must be of bools, not {}", to_string(inputs[0]));
  return {{DataType::int64, {ceil_div(element_count(inputs[0].shape), mask_chunk)}}};
}

std::vector<Tensor> CountTrue::evaluate(Tensors inputs) const {
  Tensor result(DataType::int64, result_type(inputs).shape);
  const std::span<std::int64_t> counts = result.elements<std::int64_t>();
  for (std::int64_t i = 0; const std::byte flag : inputs[0].bytes())
    counts[i++ / mask_chunk] += flag != std::byte{0} ? 1 : 0;
  return {result};
}

std::string LocateTrue::attributes() const { return fmt::format("count={}", count); }

std::vector<SizedType> LocateTrue::infer(SizedTypes inputs) const {
  if (inputs[1] != CountTrue().infer(inputs)[0])
    invalid("{} does not count the chunks of {}", to_string(inputs[1]), to_string(inputs[0]));
  return {{DataType::int64, {inputs[0].shape.size(), count}}};
}

std::vector<Tensor> LocateTrue::evaluate(Tensors inputs) const {
  Tensor result(DataType::int64, result_type(inputs).shape);
  const std::span<std::int64_t> coordinates = result.elements<std::int64_t>();
  const std::int64_t total = result.shape()[1];
  Shape index(inputs[0].shape().size());
  std::int64_t found = 0;
  for (const std::byte flag : inputs[0].bytes()) {
    if (flag != std::byte{0} && found < total) {
      for (std::int64_t axis = 0; axis < std::ssize(index); ++axis) coordinates[axis * total + found] = index[axis];
      ++found;
    }
    next_index(index, inputs[0].shape());
  }
  return {result};
}

}  // namespace inferfuse
