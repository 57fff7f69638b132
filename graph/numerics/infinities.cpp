#include "graph/numerics/infinities.h"

#include <algorithm>
#include <limits>

#include "graph/numerics/magnitude.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/concat.h"
#include "graph/operators/moments.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/operators/product.h"
#include "graph/operators/reduce.h"
#include "graph/operators/softmax.h"
#include "graph/operators/views.h"

namespace inferfuse {
namespace {

struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

Interval interval_of(const Expression& expression) {
  std::vector<Interval> intervals;
  for (const Step& step : expression.steps()) {
    const auto [a, b, unused] = step.arguments;
    Interval interval;
    using enum Primitive;
    if (step.primitive == literal) interval = {step.number(), step.number()};
    if (step.primitive == sigmoid || step.primitive == Primitive::tanh) interval = {-1, 1};
    if (step.primitive == max)
      interval = {std::max(intervals[a].low, intervals[b].low), std::max(intervals[a].high, intervals[b].high)};
    if (step.primitive == min)
      interval = {std::min(intervals[a].low, intervals[b].low), std::min(intervals[a].high, intervals[b].high)};
    intervals.push_back(interval);
  }
  return intervals.back();
}

/// For work that may turn one infinity into the other.
Infinities with_any_sign(Infinities noticed) { return noticed == Infinities::both ? noticed : Infinities::none; }

Infinities before_step(const Step& step, int argument, Infinities noticed) {
  using enum Primitive;
  if (!is_floating(step.type)) return Infinities::none;
  switch (step.primitive) {
    case add:
    case cast:
      return noticed;
    case sub:
      return argument == 0 ? noticed : with_any_sign(noticed);
    case mul:
    case neg:
      return with_any_sign(noticed);
    case Primitive::div:
      return argument == 0 ? with_any_sign(noticed) : Infinities::none;
    case max:
      return std::min(noticed, Infinities::positive);
    default:
      return Infinities::none;
  }
}

void raise(Infinities& known, Infinities found) { known = std::max(known, found); }

void trace_expression(const Node& node, InfinitiesOf& noticed) {
  const std::vector<Step>& steps = node.as<Pointwise>()->expression.steps();
  std::vector<Infinities> in_step(steps.size());
  in_step.back() = noticed[node.output()];
  for (std::size_t i = steps.size(); i-- > 0;) {
    const Step& step = steps[i];
    if (step.primitive == Primitive::operand) raise(noticed[node.input(step.arguments[0])], in_step[i]);
    for (int j = 0; j < arity(step.primitive); ++j)
      raise(in_step[step.arguments.at(j)], before_step(step, j, in_step[i]));
  }
}

/// Whether each pixel lies under some tap.
bool covers(const Window& window, const Sizes& input) {
  for (std::size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    const Size size = input[i + 2];
    const Size outputs = axis.output_size(size);
    const bool has_gaps = axis.dilation == 1 ? axis.stride > axis.size : axis.stride > 1 || outputs < axis.dilation;
    // The last window ends so far short of the padding's end. For a free size, the worst case spares a guard.
    const Size unused =
        size.is_constant() ? (size + axis.pad_before + axis.pad_after - axis.span()) % axis.stride : axis.stride - 1;
    if (has_gaps || unused > axis.pad_after) return false;
  }
  return true;
}

/// Whether each element of the first input is a term or a factor of some result.
bool mixes_first_input(const Node& node) {
  if (const auto* reduce = node.as<Reduce>())
    return reduce->kind == Reduce::Kind::sum || reduce->kind == Reduce::Kind::mean;
  if (is_quantised_product(node)) return false;
  if (const auto* conv = node.as<Conv>()) return covers(conv->window, node.input(0).sizes());
  return node.as<MatMul>() != nullptr || node.as<Norm>() != nullptr || node.as<Standardise>() != nullptr;
}

/// Whether any infinity in the first input makes some result positive infinity or NaN, so that a ReLU cannot hide it.
bool makes_both_signs(const Node& node, WeightCheck& weights) {
  const auto* conv = node.as<Conv>();
  const Constant* filters = conv != nullptr ? node.input(1).constant() : nullptr;
  return filters != nullptr && weights.has_both_signs(*filters, conv->groups);
}

}  // namespace

Infinities possible_overflow(Value value) {
  const Node& node = *value.node;
  const auto* softmax = node.as<Softmax>();
  if ((softmax != nullptr && !softmax->logarithm) || node.as<Norm>() != nullptr || node.as<Standardise>() != nullptr)
    return Infinities::none;
  if (node.as<Pool>() != nullptr || node.as<View>() != nullptr) return possible_overflow(node.input(0));
  if (node.as<Pointwise>() == nullptr) return Infinities::both;
  const auto [low, high] = interval_of(node.as<Pointwise>()->expression);
  if (!(low >= -largest_float16)) return Infinities::both;
  return high <= largest_float16 ? Infinities::none : Infinities::positive;
}

void trace_infinities(const Node& node, InfinitiesOf& noticed, WeightCheck& weights) {
  const Infinities after = noticed[node.output()];
  if (after == Infinities::none) return;
  if (node.as<Pointwise>() != nullptr) {
    trace_expression(node, noticed);
  } else if (node.as<Concat>() != nullptr || (node.as<View>() != nullptr && node.as<Slice>() == nullptr)) {
    for (const Value input : node.inputs()) raise(noticed[input], after);
  } else if (mixes_first_input(node)) {
    if (after == Infinities::both || makes_both_signs(node, weights)) noticed[node.input(0)] = Infinities::both;
  }
}

}  // namespace inferfuse
