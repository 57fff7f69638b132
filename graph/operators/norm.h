#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// `d / sqrt(mean(d * d) + epsilon)` over `axes`, which are sorted. `d` is `x - mean(x)` if `centre`, else `x`.
/// Scale and bias are pointwise work that follows.
struct Norm final : Operator {
  Axes axes;
  float epsilon;
  bool centre;

  Norm(Axes norm_axes, float variance_epsilon, bool subtract_mean = true)
      : axes(std::move(norm_axes)), epsilon(variance_epsilon), centre(subtract_mean) {}

  std::string_view name() const override { return "norm"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
