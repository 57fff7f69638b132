#pragma once

#include <cmath>
#include <type_traits>

#include "graph/ir/operator.h"

namespace inferfuse {

/// Input 0, [n, rest...], in which the slice at each of the int64 indices of input 1, [m], is combined with the
/// matching slice of input 2, [m, rest...], in order. Indices are as for Gather.
struct Scatter final : Operator {
  enum class Kind : std::uint8_t { replace, add, multiply, min, max };

  Kind kind;

  explicit Scatter(Kind scatter_kind) : kind(scatter_kind) {}

  std::string_view name() const override { return "scatter"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

/// What an update makes of one element.
template <class T>
T combined(Scatter::Kind kind, T old, T update) {
  // Unsigned arithmetic wraps where signed would overflow.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  // clang-format off
  switch (kind) {
    case Scatter::Kind::add: return static_cast<Wrapping>(old) + static_cast<Wrapping>(update);
    case Scatter::Kind::multiply: return static_cast<Wrapping>(old) * static_cast<Wrapping>(update);
    case Scatter::Kind::min: return update < old || std::isnan(update) ? update : old;
    case Scatter::Kind::max: return update > old || std::isnan(update) ? update : old;
    case Scatter::Kind::replace: break;
  }
  // clang-format on
  return update;
}

}  // namespace inferfuse
