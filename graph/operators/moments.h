// A norm over the last axis in two halves, so that the kernels before and after it can each do one.
#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// The sum and the sum of squares, side by side and in float32, of each `group` elements along the last axis.
struct Moments final : Operator {
  std::int64_t group;

  explicit Moments(std::int64_t group_size) : group(group_size) {}

  std::string_view name() const override { return "moments"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

/// The Norm of its first input over the last axis, given that input's Moments as the second.
struct Standardise final : Operator {
  float epsilon;
  bool centre;

  Standardise(float variance_epsilon, bool subtract_mean) : epsilon(variance_epsilon), centre(subtract_mean) {}

  std::string_view name() const override { return "standardise"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
