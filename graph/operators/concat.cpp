#include "graph/operators/concat.h"

#include "graph/support/fail.h"
#include "graph/tensors/layout.h"

namespace inferfuse {

std::string Concat::attributes() const { return fmt::format("axis={}", axis); }

std::vector<SizedType> Concat::infer(SizedTypes inputs) const {
  SizedType result = inputs[0];
  if (axis < 0 || axis >= std::ssize(result.shape)) invalid("{} has no axis {}", to_string(result.shape), axis);
  for (const SizedType& part : inputs.subspan(1)) {
    SizedType expected = result;
    if (axis < std::ssize(part.shape)) expected.shape[axis] = part.shape[axis];
    if (part != expected) invalid("cannot join {} and {} along axis {}", to_string(inputs[0]), to_string(part), axis);
    result.shape[axis] += part.shape[axis];
  }
  return {result};
}

std::vector<Tensor> Concat::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  Tensor result(type.element, type.shape);
  std::int64_t start = 0;
  for (const Tensor& part : inputs) {
    const Layout place = Layout::dense(type).sliced(axis, start, part.shape()[axis]);
    copy_elements(part.bytes().data(), Layout::dense(type_of(part)), result.bytes().data(), place);
    start += part.shape()[axis];
  }
  return {result};
}

}  // namespace inferfuse
