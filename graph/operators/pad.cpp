#include "graph/operators/pad.h"

#include <array>

#include "graph/support/fail.h"
#include "graph/tensors/layout.h"

namespace inferfuse {

std::string Pad::attributes() const { return fmt::format("before={} after={}", to_string(before), to_string(after)); }

std::vector<SizedType> Pad::infer(SizedTypes inputs) const {
  SizedType result = inputs[0];
  if (inputs[1] != SizedType{result.element, {}}) {
    invalid("{} must be padded with a scalar of its type, not {}", to_string(result), to_string(inputs[1]));
  }
  if (before.size() != result.shape.size() || after.size() != result.shape.size()) {
    invalid("the padding {} does not have the rank of {}", attributes(), to_string(result.shape));
  }
  for (std::size_t axis = 0; axis < before.size(); ++axis) {
    for (const Size& amount : {before[axis], after[axis]}) {
      // element_count refuses amounts that are negative or could overflow. For a free one it would guard against 0.
      result.shape[axis] += amount.is_constant() || amount < 0 ? element_count(std::array{amount})
                                                               : element_count(std::array{amount + 1}) - 1;
    }
  }
  return {result};
}

std::vector<Tensor> Pad::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  const Tensor& x = inputs[0];
  Tensor result = gather_elements(inputs[1].bytes().data(), Layout::dense(type_of(inputs[1])).broadcast(type.shape));
  Layout interior = Layout::dense(type);
  for (std::int64_t axis = 0; axis < interior.rank(); ++axis) {
    interior = interior.sliced(axis, before[axis].pin(), x.shape()[axis]);
  }
  copy_elements(x.bytes().data(), Layout::dense(type_of(x)), result.bytes().data(), interior);
  return {result};
}

OperatorPtr Pad::with_sizes(const SizeMap& map) const {
  return std::make_shared<Pad>(mapped(before, map), mapped(after, map));
}

}  // namespace inferfuse
