#pragma once

#include "graph/operator.h"

namespace inferfuse {

/// [batch..., m, k] times [batch..., k, n] gives [batch..., m, n]. Both have rank 2 or more, and the batch axes
/// broadcast. Integers wrap.
struct MatMul final : Operator {
  std::string_view name() const override { return "matmul"; }
  std::vector<TensorType> infer(TensorTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
