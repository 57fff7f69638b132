#include "graph/numerics/intervals.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/numerics/magnitude.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/concat.h"
#include "graph/operators/moments.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/operators/product.h"
#include "graph/operators/recurrence.h"
#include "graph/operators/reduce.h"
#include "graph/operators/softmax.h"
#include "graph/operators/views.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

constexpr std::int64_t small_constant = 1 << 18;
constexpr double room_for_rounding = 1.1;

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Interval hull_with_zero(std::span<const Interval> intervals) {
  return std::accumulate(intervals.begin(), intervals.end(), Interval{0, 0}, hull);
}

bool is_bounded(Interval interval) { return std::isfinite(interval.size()); }

Interval after_step(const std::vector<Step>& steps, const std::vector<Interval>& known) {
  const Step& step = steps[known.size()];
  using enum Primitive;
  if (step.primitive == literal) return {step.number(), step.number()};
  if (!is_floating(step.type)) return {};
  const Interval a = known[step.arguments[0]];
  const Interval b = arity(step.primitive) > 1 ? known[step.arguments[1]] : a;
  // Anything but a literal may also be an infinity, which lets the other side of a maximum through.
  const auto limit = [&](double otherwise) {
    const auto is_literal = [&](int i) { return steps[step.arguments.at(i)].primitive == literal; };
    return is_literal(1) ? b.low : is_literal(0) ? a.low : otherwise;
  };
  const Interval either = hull(a, b);
  switch (step.primitive) {
    case cast:
      return a;
    case add:
      return {a.low + b.low, a.high + b.high};
    case sub:
      return {a.low - b.high, a.high - b.low};
    case mul:
      return Interval::within(a.size() * b.size());
    case max:
      return {std::max(either.low, limit(either.low)), either.high};
    case min:
      return {either.low, std::min(either.high, limit(either.high))};
    case sigmoid:
      return {0, 1};
    case Primitive::tanh:
    case Primitive::erf:
      return Interval::within(1);
    default:
      return {};
  }
}

/// No element of a row outgrows the root of the sum of its squares.
Interval after_norm(const Sizes& shape, const Axes& axes) {
  const Size count = element_count(select_axes(shape, axes));
  return Interval::within(std::sqrt(count.is_constant() ? static_cast<double>(count.pin()) : 0x1p31));
}

/// Whether each result lies between zero and some of the inputs.
bool stays_within_inputs(const Node& node) {
  // The extreme of no elements is an infinity.
  if (const auto* reduce = node.as<Reduce>()) return reduce->kind == Reduce::Kind::mean;
  return node.as<View>() != nullptr || node.as<Pool>() != nullptr || node.as<Concat>() != nullptr;
}

/// How many terms each sum of a product by these weights has at most.
double terms_of(const Node& product, const Shape& weights) {
  if (product.as<MatMul>() != nullptr) return static_cast<double>(weights[weights.size() - 2]);
  return static_cast<double>(element_count(std::span(weights).subspan(1)));
}

/// Gated states grow by little in a step, whatever the gates' inputs are. `inputs` are the node's.
Interval after_recurrence(const Node& node, std::span<const Interval> inputs) {
  constexpr std::int64_t most_steps = 4096;
  const Recurrence::Cell& cell = node.as<Recurrence>()->cell;
  const std::span initial = inputs.subspan(Recurrence::first_state_input, cell.states());
  const Size length = node.input(0).sizes()[0];
  if (!std::ranges::all_of(initial, is_bounded) || length > most_steps) return {};
  std::vector<Interval> operands(2 * cell.gates + cell.states() + node.input(2).sizes()[1].pin());
  const std::span states = std::span(operands).subspan(std::size_t{2} * cell.gates, cell.states());
  std::ranges::copy(initial, states.begin());
  for (std::int64_t step = length.is_constant() ? length.pin() : most_steps; step > 0; --step) {
    for (int i = cell.states(); i-- > 0;) states[i] = hull(states[i], interval_of(cell.updates[i], operands));
  }
  return hull_with_zero(states);
}

}  // namespace

Interval interval_of(const Expression& expression, std::span<const Interval> operands) {
  std::vector<Interval> known;
  known.reserve(expression.steps().size());
  for (const Step& step : expression.steps()) {
    const Interval interval =
        step.primitive == Primitive::operand ? operands[step.arguments[0]] : after_step(expression.steps(), known);
    known.push_back(interval.low <= interval.high ? interval : Interval{});
  }
  return known.back();
}

void trace_intervals(const Node& node, IntervalsOf& intervals, WeightCheck& weights) {
  if (node.inputs().empty()) return;
  const Value x = node.input(0);
  // Large weights are read only where that can help.
  const bool has_bound = std::ranges::any_of(node.inputs(), [&](Value input) { return is_bounded(intervals[input]); });
  const auto of = [&](Value input) {
    const Constant* constant = is_floating(input.element()) ? input.constant() : nullptr;
    const bool is_read = constant != nullptr && (has_bound || element_count(constant->type().shape) <= small_constant);
    return is_read ? Interval::within(weights.largest(*constant)) : intervals[input];
  };
  const auto of_inputs = [&] {
    std::vector<Interval> all;
    std::ranges::transform(node.inputs(), std::back_inserter(all), of);
    return all;
  };
  Interval& result = intervals[node.output()];
  if (const auto* pointwise = node.as<Pointwise>()) {
    result = interval_of(pointwise->expression, of_inputs());
  } else if (const auto* norm = node.as<Norm>()) {
    result = after_norm(x.sizes(), norm->axes);
  } else if (node.as<Standardise>() != nullptr) {
    result = after_norm(x.sizes(), {x.rank() - 1});
  } else if (const auto* softmax = node.as<Softmax>(); softmax != nullptr && !softmax->logarithm) {
    result = {0, 1};
  } else if (stays_within_inputs(node)) {
    result = hull_with_zero(of_inputs());
  } else if (node.as<Recurrence>() != nullptr) {
    result = after_recurrence(node, of_inputs());
  } else if ((node.as<MatMul>() != nullptr || node.as<Conv>() != nullptr) && !is_quantised_product(node) &&
             node.input(1).constant() != nullptr && is_bounded(intervals[x])) {
    const double terms = terms_of(node, node.input(1).constant()->type().shape);
    result = Interval::within(room_for_rounding * terms * intervals[x].size() * of(node.input(1)).size());
    if (!is_bounded(result)) result = {};
  }
}

}  // namespace inferfuse
