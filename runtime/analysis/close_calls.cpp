#include "runtime/analysis/close_calls.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>
#include <set>

#include "graph/ir/build.h"
#include "graph/operators/arg_extreme.h"
#include "graph/operators/compaction.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/sort.h"
#include "graph/operators/suppress.h"
#include "graph/tensors/element.h"
#include "runtime/analysis/difference.h"

namespace inferfuse {
namespace {

using Indices = std::span<const std::int64_t>;

/// Scores, and how far two may differ and still be a tie.
struct Scores {
  std::vector<double> values;
  double margin;

  Scores(const Tensor& tensor, double tolerance)
      : values(to_doubles(tensor)), margin(tolerance * largest_magnitude(tensor)) {}

  bool are_tied(std::int64_t a, std::int64_t b) const {
    return a == b || values[a] == values[b] || std::abs(values[a] - values[b]) <= margin;
  }
};

bool are_distinct_and_below(Indices indices, std::int64_t count) {
  const std::set<std::int64_t> distinct(indices.begin(), indices.end());
  return distinct.size() == indices.size() &&
         (indices.empty() || (*distinct.begin() >= 0 && *distinct.rbegin() < count));
}

/// Whether each place of their order has a key like that of ours.
bool is_close_order(const Tensor& keys, const Tensor& ours, const Tensor& theirs, double tolerance) {
  const Scores scores(keys, tolerance);
  const std::int64_t length = keys.shape().rbegin()[1];
  const std::int64_t count = ours.shape().back();
  const Indices own = ours.elements<std::int64_t>();
  const Indices other = theirs.elements<std::int64_t>();
  for (std::int64_t i = 0; i < ours.size(); ++i) {
    if (i % count == 0 && !are_distinct_and_below(other.subspan(i, count), length)) return false;
    if (!scores.are_tied(i / count * length + own[i], i / count * length + other[i])) return false;
  }
  return true;
}

bool is_close_extreme(const Tensor& x, std::int64_t axis, Indices own, Indices other, double tolerance) {
  const Scores scores(x, tolerance);
  const std::int64_t extent = x.shape()[axis];
  const std::int64_t inner = element_count(std::span(x.shape()).subspan(axis + 1));
  for (std::int64_t line = 0; line < std::ssize(own); ++line) {
    const std::int64_t first = line / inner * extent * inner + line % inner;
    if (other[line] < 0 || other[line] >= extent ||
        !scores.are_tied(first + own[line] * inner, first + other[line] * inner))
      return false;
  }
  return true;
}

/// Whether no box that they keep is clearly out of place or hidden, and each that they drop has an excuse.
bool is_close_suppression(Tensors inputs, const Tensor& theirs, double tolerance) {
  const Scores scores(inputs[1], tolerance);
  const std::int64_t classes = theirs.shape()[1];
  const std::int64_t limit = theirs.shape()[2];
  const std::int64_t count = inputs[1].shape()[2];
  const double most_overlap = to_doubles(inputs[2])[0];
  const double least_score = inputs.size() > 3 ? to_doubles(inputs[3])[0] : -INFINITY;
  for (std::int64_t row = 0; row * limit < theirs.size(); ++row) {
    const Indices slots = theirs.elements<std::int64_t>().subspan(row * limit, limit);
    const Indices kept(slots.begin(), std::ranges::find(slots, -1));
    if (!are_distinct_and_below(kept, count)) return false;
    const float* boxes = &inputs[0].elements<float>()[row / classes * count * 4];
    const double* score = &scores.values[row * count];
    for (std::int64_t box = 0; box < count; ++box) {
      const Indices before(kept.begin(), std::ranges::find(kept, box));
      const bool is_kept = before.size() < kept.size();
      const auto may_lead = [&](std::int64_t other) { return score[other] >= score[box] - scores.margin; };
      const auto hides = [&](std::int64_t other) {
        return may_lead(other) &&
               overlap_of(boxes + 4 * other, boxes + 4 * box) > most_overlap + (is_kept ? tolerance : -tolerance);
      };
      const bool is_low = !(score[box] >= least_score + (is_kept ? -scores.margin : scores.margin));
      const bool comes_late = std::ranges::all_of(before, may_lead);
      const bool may_go = is_low || (comes_late && std::ssize(before) == limit) || std::ranges::any_of(before, hides);
      if (is_kept ? may_go || !comes_late : !may_go) return false;
    }
  }
  return true;
}

/// Gives the device's choice in place of input 0, the reference's own, if `allows` says so of all the inputs.
class Follow final : public Operator {
 public:
  Follow(Tensor theirs, std::function<bool(Tensors)> allows) : theirs_(std::move(theirs)), allows_(std::move(allows)) {}

  std::string_view name() const override { return "follow"; }
  std::vector<SizedType> infer(SizedTypes inputs) const override { return {inputs[0]}; }
  std::vector<Tensor> evaluate(Tensors inputs) const override {
    return {allows_(inputs) ? theirs_.cast(inputs[0].type()) : inputs[0]};
  }

 private:
  Tensor theirs_;
  std::function<bool(Tensors)> allows_;
};

bool compares_floats(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  if (pointwise == nullptr) return false;
  const std::vector<Step>& steps = pointwise->expression.steps();
  const auto is_leaf = [](const Step& step) { return arity(step.primitive) == 0 && is_floating(step.type); };
  return (steps.back().primitive == Primitive::less || steps.back().primitive == Primitive::less_equal) &&
         std::all_of(steps.begin(), steps.end() - 1, is_leaf);
}

/// One side of a comparison, in the shape of its result.
Value side_of(const Node& comparison, int side) {
  const std::vector<Step>& steps = comparison.as<Pointwise>()->expression.steps();
  const Step& step = steps[steps.back().arguments.at(side)];
  const Value value = step.primitive == Primitive::operand ? comparison.input(step.arguments[0])
                                                           : scalar_like(comparison.input(0), step.number());
  return broadcast(value, comparison.output().sizes());
}

bool is_close_comparison(Tensors inputs, const Tensor& theirs, double tolerance) {
  const Scores left(inputs[1], tolerance);
  const Scores right(inputs[2], tolerance);
  for (std::int64_t i = 0; i < theirs.size(); ++i) {
    const bool is_close = std::abs(left.values[i] - right.values[i]) <= std::max(left.margin, right.margin);
    if (inputs[0].bytes()[i] != theirs.bytes()[i] && !is_close) return false;
  }
  return true;
}

using Truncation = double (*)(double);

/// How the node drops the fractions of data, as a detector does to find a box's pixels. Null if it does not. A
/// quantiser's 8 bits have their own test for ties.
Truncation truncation_of(const Node& node) {
  if (node.inputs().size() != 1 || node.follows_sizes()) return nullptr;
  const DataType from = node.input(0).element();
  if (!is_floating(from) || from == DataType::float64) return nullptr;
  if (is_unary(node, Primitive::floor)) return [](double x) { return std::floor(x); };
  if (is_unary(node, Primitive::ceil)) return [](double x) { return std::ceil(x); };
  if (!is_unary(node, Primitive::cast)) return nullptr;
  if (node.output().element() != DataType::int32 && node.output().element() != DataType::int64) return nullptr;
  return [](double x) { return std::trunc(x); };
}

/// A number that is whole already, such as an index that was kept as a float, leaves nothing to choose.
bool is_close_truncation(Truncation truncate, Tensors inputs, const Tensor& theirs, double tolerance) {
  const Scores exact(inputs[1], tolerance);
  const std::vector<double> own = to_doubles(inputs[0]);
  const std::vector<double> other = to_doubles(theirs);
  for (std::size_t i = 0; i < own.size(); ++i) {
    const double x = exact.values[i];
    const bool is_close =
        x != own[i] && other[i] >= truncate(x - exact.margin) && other[i] <= truncate(x + exact.margin);
    if (other[i] != own[i] && !is_close) return false;
  }
  return true;
}

Value follow(const Node& node, const Tensor& theirs, double tolerance) {
  Values inputs = node.output().graph().add(node.op(), node.inputs());
  const Values evidence = compares_floats(node) ? Values{side_of(node, 0), side_of(node, 1)} : node.inputs();
  inputs.insert(inputs.end(), evidence.begin(), evidence.end());
  const auto allows = [op = node.op(), truncate = truncation_of(node), theirs, tolerance](Tensors given) {
    if (truncate != nullptr) return is_close_truncation(truncate, given, theirs, tolerance);
    if (const auto* extreme = dynamic_cast<const ArgExtreme*>(op.get())) {
      return is_close_extreme(given[1], extreme->axis, given[0].elements<std::int64_t>(),
                              theirs.elements<std::int64_t>(), tolerance);
    }
    if (dynamic_cast<const Sort*>(op.get()) != nullptr) return is_close_order(given[1], given[0], theirs, tolerance);
    if (dynamic_cast<const Suppress*>(op.get()) != nullptr)
      return is_close_suppression(given.subspan(1), theirs, tolerance);
    return is_close_comparison(given, theirs, tolerance);
  };
  return inferfuse::apply(Follow(theirs, allows), inputs);
}

}  // namespace

Values find_choices(const Graph& graph) {
  Values choices;
  std::set<const Node*> before_a_mask;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    const bool decides_mask = before_a_mask.contains(&node);
    const bool ranks = (node.as<Sort>() != nullptr && node.input(0).sizes().back() == 1) ||
                       node.as<ArgExtreme>() != nullptr || node.as<Suppress>() != nullptr;
    if ((ranks && is_floating(node.input(0).element())) || (decides_mask && compares_floats(node)) ||
        truncation_of(node) != nullptr)
      choices.push_back(node.output());
    if (!decides_mask && node.as<CountTrue>() == nullptr) continue;
    for (const Value input : node.inputs()) {
      if (!is_floating(input.element())) before_a_mask.insert(input.node);
    }
  }
  return choices;
}

std::unique_ptr<Graph> follow_close_calls(const Graph& graph, Tensors choices, double tolerance) {
  std::unique_ptr<Graph> copy = graph.with_sizes([](const Size& size) { return size; });
  const Values own = find_choices(*copy);
  // After a choice that the reference has not followed, the two may have come to different sizes.
  if (!std::ranges::equal(own, choices, {}, [](Value value) { return value.type(); }, type_of)) return copy;
  for (std::size_t i = 0; i < own.size(); ++i) {
    copy->insert_before(own[i].node);
    copy->replace_uses(own[i], follow(*own[i].node, choices[i], tolerance));
  }
  copy->insert_before(nullptr);
  copy->erase_unused();
  return copy;
}

}  // namespace inferfuse
