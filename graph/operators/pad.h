#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// Surrounds input 0 with copies of input 1, a scalar of the same type. The amounts are per axis and not negative.
struct Pad final : Operator {
  Shape before;
  Shape after;

  Pad(Shape pad_before, Shape pad_after) : before(std::move(pad_before)), after(std::move(pad_after)) {}

  std::string_view name() const override { return "pad"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
