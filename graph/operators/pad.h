#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// Surrounds input 0 with copies of input 1, a scalar of the same type. The amounts are per axis and not negative.
struct Pad final : Operator {
  Sizes before;
  Sizes after;

  Pad(Sizes pad_before, Sizes pad_after) : before(std::move(pad_before)), after(std::move(pad_after)) {}

  std::string_view name() const override { return "pad"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
  bool has_free_sizes() const override { return !before.are_constant() || !after.are_constant(); }
  OperatorPtr with_sizes(const SizeMap& map) const override;
};

}  // namespace inferfuse
