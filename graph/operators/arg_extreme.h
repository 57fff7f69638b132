#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// The int64 position of the first or the last of the largest or the smallest elements along `axis`, which stays in the
/// result with size 1. NaN counts as the extreme.
struct ArgExtreme final : Operator {
  bool largest;
  std::int64_t axis;
  bool last;

  ArgExtreme(bool of_largest, std::int64_t along, bool takes_last)
      : largest(of_largest), axis(along), last(takes_last) {}

  std::string_view name() const override { return largest ? "argmax" : "argmin"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
