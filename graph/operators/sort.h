#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// [batch..., n, k] gives the int64 [batch..., count] start of the order of each batch's n keys, which compare as words
/// of k letters. Equal keys keep their order, and NaN is above every number. Kernels sort only those that they keep.
struct Sort final : Operator {
  bool descending;
  Size count;

  Sort(bool largest_first, Size kept) : descending(largest_first), count(kept) {}

  std::string_view name() const override { return "sort"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
  bool has_free_sizes() const override { return !count.is_constant(); }
  OperatorPtr with_sizes(const SizeMap& map) const override { return std::make_shared<Sort>(descending, map(count)); }
};

}  // namespace inferfuse
