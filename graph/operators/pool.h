#pragma once

#include "graph/ir/operator.h"
#include "graph/operators/window.h"

namespace inferfuse {

/// The maximum or the mean of each window of [batch, channels, spatial...]. Padding never wins a maximum, and NaN
/// always does; a window that holds only padding gives minus infinity, or an integer type's lowest value.
struct Pool final : Operator {
  enum class Kind : std::uint8_t { max, average };

  Kind kind;
  Window window;
  /// Per spatial axis, how much of the padding before and after the input counts towards a mean's divisor.
  Shape counted_before;
  Shape counted_after;

  /// No padding is counted.
  Pool(Kind pool_kind, Window pool_window)
      : kind(pool_kind), window(std::move(pool_window)), counted_before(window.size()), counted_after(window.size()) {}

  std::string_view name() const override { return "pool"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
