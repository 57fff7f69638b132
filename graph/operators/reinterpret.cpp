#include "graph/operators/reinterpret.h"

#include <algorithm>

#include "graph/support/fail.h"

namespace inferfuse {

std::vector<SizedType> Reinterpret::infer(SizedTypes inputs) const {
  if (size_of(type) != size_of(inputs[0].element) || type == DataType::boolean) {
    invalid("the bits of {} are no {}", to_string(inputs[0].element), to_string(type));
  }
  return {{type, inputs[0].shape}};
}

std::vector<Tensor> Reinterpret::evaluate(Tensors inputs) const {
  Tensor result(type, inputs[0].shape());
  std::ranges::copy(inputs[0].bytes(), result.bytes().begin());
  return {result};
}

}  // namespace inferfuse
