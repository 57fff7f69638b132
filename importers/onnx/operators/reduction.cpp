#include <algorithm>
#include <limits>

#include "graph/operators/cumulative.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

using Kind = Reduce::Kind;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Removes the reduced axes unless the node keeps them.
Value drop_reduced(const Call& call, Value y, const Axes& axes) {
  if (call.flag("keepdims", true)) return y;
  Axes kept = all_axes(y.rank());
  for (const std::int64_t axis : axes) std::erase(kept, axis);
  return reshape(y, select_axes(y.sizes(), kept));
}

template <Value (*Formula)(Value, const Axes&)>
Value lower_reduce(Call& call) {
  const Value x = call.input(0);
  Axes axes = resolve_axes(call.read_integers("axes", 1).value_or(Axes()), x.rank());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = all_axes(x.rank());
  return drop_reduced(call, cast(Formula(x, axes), x.element()), axes);
}

template <Kind Which>
Value plain(Value x, const Axes& axes) {
  return reduce(Which, x, axes);
}

Value mean(Value x, const Axes& axes) {
  // ONNX leaves the mean of nothing undefined. PyTorch's EmbeddingBag relies on ONNX Runtime's 0.
  if (element_count(x.sizes()) == 0) return sum(x, axes);
  if (is_floating(x.element()) || x.element() == DataType::boolean) return reduce(Kind::mean, x, axes);
  const Value total = sum(cast(x, x.element() == DataType::uint64 ? DataType::uint64 : DataType::int64), axes);
  return total / element_count(select_axes(x.sizes(), axes));
}

Value l1(Value x, const Axes& axes) { return sum(abs(x), axes); }

Value sum_square(Value x, const Axes& axes) {
  if (is_floating(x.element())) x = widen(x);
  return sum(x * x, axes);
}

Value l2(Value x, const Axes& axes) { return sqrt(sum_square(widen(x), axes)); }

Value log_sum(Value x, const Axes& axes) { return log(sum(widen(x), axes)); }

Value log_sum_exp(Value x, const Axes& axes) {
  x = widen(x);
  // Subtracting the maximum prevents overflow, but subtracting an infinite one would give NaN.
  const Value largest = reduce(Kind::max, x, axes);
  const Value shift = where(less(abs(largest), infinity), largest, 0);
  return log(sum(exp(x - shift), axes)) + shift;
}

template <Kind Which>
Value lower_arg_extreme(Call& call) {
  const std::int64_t axis = resolve_axis(call.integer("axis", 0), call.input(0).rank());
  return drop_reduced(call, arg_extreme(Which, call.input(0), axis, call.flag("select_last_index")), {axis});
}

template <Cumulative::Kind Which>
Value lower_cumulative(Call& call) {
  const std::int64_t axis = resolve_axis(call.read_integer(call.input(1)), call.input(0).rank());
  return apply(Cumulative(Which, axis, call.flag("exclusive"), call.flag("reverse")), {call.input(0)});
}

Value lower_log_cum_sum_exp(Call& call) {
  const Value x = call.floats(0);
  return apply(Cumulative(Cumulative::Kind::log_sum_exp, resolve_axis(call.integer("axis", 0), x.rank())), {x});
}

}  // namespace

OperatorTable reduction_operators() {
  constexpr std::string_view attributes = "axes keepdims noop_with_empty_axes";
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"ArgMax", 1, "axis keepdims select_last_index", lower_arg_extreme<Kind::max>},
      {"ArgMin", 1, "axis keepdims select_last_index", lower_arg_extreme<Kind::min>},
      {"CumProd", 2, "exclusive reverse", lower_cumulative<Cumulative::Kind::product>},
      {"CumSum", 2, "exclusive reverse", lower_cumulative<Cumulative::Kind::sum>},
      {"LogCumSumExp", 1, "axis", lower_log_cum_sum_exp},
      {"ReduceL1", 2, attributes, lower_reduce<l1>},
      {"ReduceL2", 2, attributes, lower_reduce<l2>},
      {"ReduceLogSum", 2, attributes, lower_reduce<log_sum>},
      {"ReduceLogSumExp", 2, attributes, lower_reduce<log_sum_exp>},
      {"ReduceMax", 2, attributes, lower_reduce<plain<Kind::max>>},
      {"ReduceMean", 2, attributes, lower_reduce<mean>},
      {"ReduceMin", 2, attributes, lower_reduce<plain<Kind::min>>},
      {"ReduceProd", 2, attributes, lower_reduce<plain<Kind::product>>},
      {"ReduceSum", 2, attributes, lower_reduce<plain<Kind::sum>>},
      {"ReduceSumSquare", 2, attributes, lower_reduce<sum_square>},
  });
  return table;
}

}  // namespace inferfuse::importer
