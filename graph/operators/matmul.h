#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// [batch..., m, k] times [batch..., k, n] gives [batch..., m, n]. Both have rank 2 or more, and the batch axes
/// broadcast. Integers wrap.
struct MatMul final : Operator {
  /// As for a Conv.
  bool quantised;

  explicit MatMul(bool is_quantised = false) : quantised(is_quantised) {}

  std::string_view name() const override { return "matmul"; }
  std::string attributes() const override { return quantised ? "quantised" : ""; }
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
