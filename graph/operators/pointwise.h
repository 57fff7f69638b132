#pragma once

#include "graph/expression.h"
#include "graph/operator.h"

namespace inferfuse {

/// An expression evaluated at each position of its inputs, which broadcast. Input `i` is operand `i`.
struct Pointwise final : Operator {
  Expression expression;

  explicit Pointwise(Expression formula) : expression(std::move(formula)) {}

  std::string_view name() const override { return "pointwise"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(TensorTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
