#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// Input 0, [n, rest...], in which the slice at each of the int64 indices of input 1, [m], is combined with the
/// matching slice of input 2, [m, rest...], in order. Indices are as for Gather.
struct Scatter final : Operator {
  enum class Kind : std::uint8_t { replace, add, multiply, min, max };

  Kind kind;

  explicit Scatter(Kind scatter_kind) : kind(scatter_kind) {}

  std::string_view name() const override { return "scatter"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
