#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// Combines each element with all before it along `axis`. Integers wrap, and floats are rounded only as results.
struct Cumulative final : Operator {
  /// The last, which is for floats, is the logarithm of the sum of their exponentials.
  enum class Kind : std::uint8_t { sum, product, log_sum_exp };

  Kind kind;
  std::int64_t axis;
  /// Whether to leave out the element itself.
  bool exclusive;
  /// Whether to start from the end of the axis.
  bool reverse;

  Cumulative(Kind how, std::int64_t along, bool without_own = false, bool from_the_end = false)
      : kind(how), axis(along), exclusive(without_own), reverse(from_the_end) {}

  std::string_view name() const override { return "cumulative"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override { return static_cast<double>(element_count(inputs[0].shape)); }
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

/// `log(exp(a) + exp(b))`, without overflow.
double log_add_exp(double a, double b);

}  // namespace inferfuse
