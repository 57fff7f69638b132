#pragma once

#include "graph/expressions/float8.h"
#include "graph/ir/operator.h"

namespace inferfuse {

/// [batch..., m, k] times [batch..., k, n] gives [batch..., m, n]. Both have rank 2 or more, and the batch axes
/// broadcast. Integers wrap.
struct MatMul final : Operator {
  /// As for a Conv.
  bool quantised;
  /// Set if a quantised product's operands are the codes of 8-bit floats.
  std::optional<std::array<Float8, 2>> formats;

  explicit MatMul(bool is_quantised = false) : quantised(is_quantised) {}
  MatMul(Float8 left, Float8 right) : quantised(true), formats({left, right}) {}

  std::string_view name() const override { return "matmul"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
