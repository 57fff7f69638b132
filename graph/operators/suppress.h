#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// Non-maximum suppression in float32. The inputs are boxes [batch, n, 4] as two opposite corners, scores
/// [batch, classes, n], a scalar overlap (intersection over union) and optionally a scalar score.
///
/// For each class it goes through the boxes that score higher than that, best first, and keeps each one that overlaps
/// no kept box by more. The result, int64 [batch, classes, limit], has the kept boxes' numbers and then -1.
struct Suppress final : Operator {
  Size limit;

  explicit Suppress(Size boxes_per_class) : limit(boxes_per_class) {}

  std::string_view name() const override { return "suppress"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
  bool has_free_sizes() const override { return !limit.is_constant(); }
  OperatorPtr with_sizes(const SizeMap& map) const override { return std::make_shared<Suppress>(map(limit)); }
};

/// The intersection over the union of two boxes.
float overlap_of(const float* a, const float* b);

}  // namespace inferfuse
