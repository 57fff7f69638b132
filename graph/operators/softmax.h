#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// `exp(x) / sum(exp(x))` over `axes`, which are sorted, or its logarithm.
/// Within attention's kernel it may have a second input, which changes no result: the KeySpans of a mask in `x`.
struct Softmax final : Operator {
  Axes axes;
  bool logarithm;
  /// Gives zeros for a row that would be NaN, as one with a NaN, an infinity or only negative infinities would.
  bool guarded;

  explicit Softmax(Axes softmax_axes, bool take_logarithm = false, bool zero_for_nan = false)
      : axes(std::move(softmax_axes)), logarithm(take_logarithm), guarded(zero_for_nan) {}

  std::string_view name() const override { return "softmax"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
