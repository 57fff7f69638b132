#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// Picks slices of input 0 along `axis`, whose place the axes of input 1, the int32 or int64 indices, take.
/// A negative index counts from the end. One that is out of range makes the run fail.
struct Gather final : Operator {
  std::int64_t axis;

  explicit Gather(std::int64_t gathered_axis) : axis(gathered_axis) {}

  std::string_view name() const override { return "gather"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
