#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// The least and the greatest of all elements, as a Reduce gives them, in a list of two.
struct Extremes final : Operator {
  std::string_view name() const override { return "extremes"; }
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
