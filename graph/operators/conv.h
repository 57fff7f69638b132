#pragma once

#include "graph/ir/operator.h"
#include "graph/operators/window.h"

namespace inferfuse {

/// Cross-correlation of floats with zero padding and no bias:
/// [batch, channels, spatial...] with [filters, channels / groups, window...] gives [batch, filters, spatial...].
struct Conv final : Operator {
  Window window;
  std::int64_t groups;
  /// The operands are whole numbers, in 8 bits or in float16, and the result is float32. A third input, if there is
  /// one, is a float32 scalar: the zero point, which comes off the first before that is padded. A fourth has an int32
  /// for each filter, which is added before the sums are rounded.
  bool quantised;

  explicit Conv(Window conv_window, std::int64_t group_count = 1, bool is_quantised = false)
      : window(std::move(conv_window)), groups(group_count), quantised(is_quantised) {}

  std::string_view name() const override { return "conv"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
