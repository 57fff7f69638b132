#pragma once

#include "graph/expressions/expression.h"
#include "graph/ir/operator.h"

namespace inferfuse {

/// An expression evaluated at each position of its inputs, which broadcast. Input `i` is operand `i`.
struct Pointwise final : Operator {
  Expression expression;

  explicit Pointwise(Expression formula) : expression(std::move(formula)) {}

  std::string_view name() const override { return "pointwise"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

class Node;

/// Whether `node` is just `primitive`, with its one input as every argument.
bool is_unary(const Node& node, Primitive primitive);
/// Whether `node` is just `primitive` on two different values.
bool is_binary(const Node& node, Primitive primitive);

}  // namespace inferfuse
