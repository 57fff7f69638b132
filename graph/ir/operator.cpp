#include "graph/ir/operator.h"

namespace inferfuse {

std::vector<TensorType> Operator::result_types(TensorTypes inputs) const {
  std::vector<TensorType> types;
  for (const SizedType& type : infer(std::vector<SizedType>(inputs.begin(), inputs.end())))
    types.push_back({type.element, type.shape.pin()});
  return types;
}

TensorType Operator::result_type(Tensors inputs) const { return result_type(types_of(inputs)); }

std::vector<TensorType> types_of(Tensors tensors) {
  std::vector<TensorType> types;
  types.reserve(tensors.size());
  for (const Tensor& tensor : tensors) types.push_back(type_of(tensor));
  return types;
}

Sizes mapped(Sizes sizes, const SizeMap& map) {
  for (Size& size : sizes) size = map(size);
  return sizes;
}

}  // namespace inferfuse
