#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

struct Concat final : Operator {
  std::int64_t axis;

  explicit Concat(std::int64_t joined_axis) : axis(joined_axis) {}

  std::string_view name() const override { return "concat"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
