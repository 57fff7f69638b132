#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// [batch..., n, k] gives the int64 [batch..., n] order of each batch's n keys, which compare as words of k letters.
/// Equal keys keep their order, and NaN is above every number.
struct Sort final : Operator {
  bool descending;

  explicit Sort(bool largest_first) : descending(largest_first) {}

  std::string_view name() const override { return "sort"; }
  std::string attributes() const override { return descending ? "descending" : "ascending"; }
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
