#include "graph/ir/operator.h"

namespace inferfuse {

std::vector<TensorType> types_of(Tensors tensors) {
  std::vector<TensorType> types;
  types.reserve(tensors.size());
  for (const Tensor& tensor : tensors) types.push_back(type_of(tensor));
  return types;
}

}  // namespace inferfuse
