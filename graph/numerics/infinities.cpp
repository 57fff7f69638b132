#include "graph/numerics/infinities.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/numerics/magnitude.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/concat.h"
#include "graph/operators/moments.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/operators/product.h"
#include "graph/operators/reduce.h"
#include "graph/operators/resample.h"
#include "graph/operators/views.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

/// Longer axes are followed only as a whole.
constexpr std::int64_t most_positions = 1 << 14;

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

/// What is noticed in one operand of an expression, if `after` is in its result.
Infinities before_steps(const std::vector<Step>& steps, std::size_t operand, Infinities after) {
  // For each step, the answer if only its positive infinity were noticed, and if both were.
  std::vector<std::array<Infinities, 2>> answers;
  const auto answer = [&](std::size_t step, Infinities noticed) {
    return noticed == Infinities::none ? noticed : answers[step][noticed == Infinities::both ? 1 : 0];
  };
  const auto through = [&](const Step& step, Infinities noticed) {
    if (step.primitive == Primitive::operand)
      return std::cmp_equal(step.arguments[0], operand) ? noticed : Infinities::none;
    // Either side may be chosen, so both must pass it on, as those of a leaky ReLU do.
    if (step.primitive == Primitive::select)
      return std::min(answer(step.arguments[1], noticed), answer(step.arguments[2], noticed));
    Infinities found = Infinities::none;
    for (int i = 0; i < arity(step.primitive); ++i)
      raise(found, answer(step.arguments.at(i), before_step(step, i, noticed)));
    return found;
  };
  for (const Step& step : steps)
    answers.push_back({through(step, Infinities::positive), through(step, Infinities::both)});
  return answer(steps.size() - 1, after);
}

void trace_expression(const Node& node, InfinitiesOf& noticed) {
  const Infinities after = noticed[node.output()].everywhere();
  for (std::size_t operand = 0; operand < node.inputs().size(); ++operand)
    noticed[node.input(operand)].add(before_steps(node.as<Pointwise>()->expression.steps(), operand, after));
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

bool is_followed(const Size& extent) { return extent.is_constant() && extent > 0 && extent <= most_positions; }

void trace_slice(const Slice& slice, Value input, Infinities after, Noticed& before) {
  const Size extent = input.sizes()[slice.axis];
  if (slice.drops_repeats) before.add(after);
  if (!is_followed(extent) || slice.has_free_sizes()) return;
  std::vector<Infinities> along(extent.pin());
  for (std::int64_t i = 0; i < slice.size; ++i) along[slice.start.pin() + i * slice.step] = after;
  before.add(slice.axis, along);
}

void trace_pick(const Node& node, Infinities after, Noticed& before) {
  const std::vector<TapTable> tables = tap_tables(node);
  const TapTable& table = tables[0];
  const Size extent = node.input(0).sizes()[table.axis];
  if (tables.size() > 1 || table.weights || table.indices.constant() == nullptr || !is_followed(extent)) return;
  std::vector<Infinities> along(extent.pin());
  for (const std::int64_t position : to_integers(table.indices.constant()->value())) along.at(position) = after;
  before.add(table.axis, along);
}

void trace_concat(const Node& node, InfinitiesOf& noticed) {
  const std::int64_t axis = node.as<Concat>()->axis;
  const Noticed& after = noticed[node.output()];
  const bool has_parts = std::ranges::all_of(node.inputs(), [&](Value x) { return x.sizes()[axis].is_constant(); });
  std::int64_t first = 0;
  for (const Value input : node.inputs()) {
    noticed[input].add(after.everywhere());
    if (!has_parts) continue;
    const std::int64_t count = input.sizes()[axis].pin();
    noticed[input].add(after.part(axis, first, count));
    first += count;
  }
}

}  // namespace

Noticed Noticed::part(std::int64_t axis, std::int64_t first, std::int64_t count) const {
  if (axis != axis_ || along_.empty()) return *this;
  Noticed result;
  result.add(everywhere_);
  result.add(axis, {along_.begin() + first, along_.begin() + first + count});
  return result;
}

void Noticed::add(Infinities everywhere) { raise(everywhere_, everywhere); }

void Noticed::add(std::int64_t axis, const std::vector<Infinities>& along) {
  if (along.empty() || (axis != axis_ && !along_.empty())) return;
  axis_ = axis;
  along_.resize(along.size());
  for (std::size_t i = 0; i < along.size(); ++i) raise(along_[i], along[i]);
  add(std::ranges::min(along_));
}

void Noticed::add(const Noticed& other) {
  add(other.everywhere_);
  add(other.axis_, other.along_);
}

Infinities possible_overflow(Interval interval) {
  if (interval.low < -largest_float16) return Infinities::both;
  return interval.high <= largest_float16 ? Infinities::none : Infinities::positive;
}

void trace_infinities(const Node& node, InfinitiesOf& noticed, WeightCheck& weights) {
  if (node.as<Concat>() != nullptr) trace_concat(node, noticed);
  const Infinities after = noticed[node.output()].everywhere();
  if (after == Infinities::none || node.inputs().empty()) return;
  Noticed& before = noticed[node.input(0)];
  if (node.as<Pointwise>() != nullptr) {
    trace_expression(node, noticed);
  } else if (const auto* slice = node.as<Slice>()) {
    trace_slice(*slice, node.input(0), after, before);
  } else if (node.as<View>() != nullptr) {
    before.add(after);
  } else if (node.as<Resample>() != nullptr) {
    trace_pick(node, after, before);
  } else if (const auto* pool = node.as<Pool>(); pool != nullptr && covers(pool->window, node.input(0).sizes())) {
    before.add(pool->kind == Pool::Kind::max ? Infinities::positive : after);
  } else if (mixes_first_input(node)) {
    if (after == Infinities::both || makes_both_signs(node, weights)) before.add(Infinities::both);
  }
}

}  // namespace inferfuse
