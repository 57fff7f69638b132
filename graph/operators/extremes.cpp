#include "graph/operators/extremes.h"

#include <array>

#include "graph/operators/concat.h"
#include "graph/operators/reduce.h"

namespace inferfuse {

std::vector<SizedType> Extremes::infer(SizedTypes inputs) const { return {{inputs[0].element, {2}}}; }

double Extremes::operations(TensorTypes inputs) const {
  return 2 * static_cast<double>(element_count(inputs[0].shape));
}

std::vector<Tensor> Extremes::evaluate(Tensors inputs) const {
  const std::array list{inputs[0].reshaped({inputs[0].size()})};
  return Concat(0).evaluate(
      std::array{Reduce(Reduce::Kind::min, {0}).evaluate(list)[0], Reduce(Reduce::Kind::max, {0}).evaluate(list)[0]});
}

}  // namespace inferfuse
