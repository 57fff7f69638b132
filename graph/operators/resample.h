#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace inferfuse {

/// Along each of `axes`, which are sorted, makes every position a weighted sum of some of input 0's, its taps.
/// Resizing, reflected padding, rolls and shuffles are all of this kind.
///
/// A table for each axis follows among the inputs: int32 indices [positions, taps], then weights of that shape. With
/// one tap there are no weights, elements are only moved, and they may have any type.
struct Resample final : Operator {
  Axes axes;

  explicit Resample(Axes resampled_axes) : axes(std::move(resampled_axes)) {}

  std::string_view name() const override { return "resample"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

struct TapTable {
  std::int64_t axis;
  Value indices;
  std::optional<Value> weights;

  std::int64_t taps() const { return indices.sizes()[1].pin(); }
};

/// Those of a Resample node.
std::vector<TapTable> tap_tables(const Node& node);

/// `tables` are sorted by their axes.
Value resample(Value x, const std::vector<TapTable>& tables);
/// The slices of `x` along `axis` that `indices` name. None is negative.
Value pick(Value x, std::int64_t axis, const std::vector<std::int64_t>& indices);

}  // namespace inferfuse
