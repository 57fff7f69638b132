#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// Combines the elements along `axes`, which are sorted and stay in the result with size 1.
/// `min` and `max` propagate NaN. No elements give the kind's identity, and NaN for a mean of floats.
struct Reduce final : Operator {
  enum class Kind : std::uint8_t { sum, mean, product, min, max };

  Kind kind;
  Axes axes;

  Reduce(Kind reduce_kind, Axes reduced_axes) : kind(reduce_kind), axes(std::move(reduced_axes)) {}

  std::string_view name() const override { return "reduce"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
