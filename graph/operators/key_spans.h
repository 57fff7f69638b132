#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// Sums up each row of a mask that is added to attention's scores, so that kernels can skip what it hides. The last
/// axis becomes three int32: the first key that is not hidden, the end of the last, and whether all between them are 0.
/// A row that hides every key spans them all, since its softmax still depends on them.
struct KeySpans final : Operator {
  static constexpr std::int64_t width = 3;

  /// A key whose mask is this or less is hidden.
  float hiding;

  explicit KeySpans(float hiding_mask) : hiding(hiding_mask) {}

  std::string_view name() const override { return "key_spans"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
