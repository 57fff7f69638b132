#include <algorithm>
#include <set>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/reduce.h"
#include "graph/operators/resample.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Whether pointwise work on `value` could join its producer.
bool is_joinable(const Site& site, Value value) {
  const Node& node = *value.node;
  const bool is_sums = is_float_product(value) || is_quantised_product(node);
  return (is_sums || node.as<Pointwise>() != nullptr || node.as<Resample>() != nullptr ||
          node.as<Reduce>() != nullptr) &&
         site.can_absorb(value);
}

bool is_view_of_joinable(const Site& site, Value value) {
  if (!is_reversible_view(*value.node)) return false;
  // The views that have been passed pile up, so in a long chain each step would pass more of them.
  constexpr int max_views = 6;
  for (int views = 0; views < max_views && is_reversible_view(*value.node) && site.can_absorb(value); ++views)
    value = value.node->input(0);
  return is_joinable(site, value);
}

/// The sizes of axes into which those of both shapes can be cut, if there are such. None is 1.
std::optional<Shape> common_axes(const Shape& a, const Shape& b) {
  std::set<std::int64_t> strides{element_count(a)};
  for (const Shape* shape : {&a, &b}) {
    for (const std::int64_t stride : Layout::dense({DataType::uint8, *shape}).strides) strides.insert(stride);
  }
  Shape sizes;
  for (auto outer = strides.rbegin(), inner = std::next(outer); inner != strides.rend(); ++outer, ++inner) {
    if (*outer % *inner != 0) return std::nullopt;
    sizes.push_back(*outer / *inner);
  }
  return sizes;
}

/// `operand` broadcasts to `result`, which is `source` reshaped. Where `source` has one axis for some along which the
/// operand varies and some along which it does not, it has to be repeated. That is only done while it stays small.
std::optional<Value> repeat_for_source(Value operand, const Shape& result, const Shape& source) {
  const std::optional<Shape> fine = common_axes(result, source);
  if (!fine) return std::nullopt;
  const Layout cut = Layout::dense(operand.type()).broadcast(result).reshaped(*fine).value();
  Shape own;
  Shape repeated;
  Shape shape;
  for (const std::int64_t size : source) {
    const std::size_t first = own.size();
    for (std::int64_t covered = 1; covered < size; covered *= (*fine)[own.size() - 1])
      own.push_back(cut.strides[own.size()] != 0 ? (*fine)[own.size()] : 1);
    const bool varies = element_count(std::span(own).subspan(first)) > 1;
    for (std::size_t axis = first; axis < own.size(); ++axis) repeated.push_back(varies ? (*fine)[axis] : 1);
    shape.push_back(varies ? size : 1);
  }
  if (2 * element_count(shape) > element_count(source)) return std::nullopt;
  return reshape(broadcast(reshape(operand, own), repeated), shape);
}

/// Gives a size of 2 to the free axes that a reshape keeps at either end, if `operand` does not vary along them.
/// Returns whether that leaves no size free.
bool fix_kept_axes(const Sizes& operand, Sizes& result, Sizes& source) {
  const auto fix = [](const Size& own, Size& after, Size& before) {
    if (!own.is(1) || !after.is(before)) return false;
    if (!after.is_constant()) after = before = 2;
    return true;
  };
  const std::size_t rank = std::min(result.size(), source.size());
  std::size_t front = 0;
  while (front < rank && fix(operand[front], result[front], source[front])) ++front;
  for (std::size_t back = 1; front + back <= rank; ++back) {
    if (!fix(operand[result.size() - back], result[result.size() - back], source[source.size() - back])) break;
  }
  return result.are_constant() && source.are_constant();
}

/// `operand`, which broadcasts to the view's result, rearranged to broadcast to the view's input.
std::optional<Value> undo_view(const Node& view, Value operand) {
  const Sizes& result = view.output().sizes();
  if (operand == view.output()) return view.input(0);
  if (const auto* transposition = view.as<Transpose>()) {
    return transpose(with_rank(operand, std::ssize(result)), invert_permutation(transposition->permutation));
  }
  const Sizes& source = view.input(0).sizes();
  std::optional<SizedLayout> layout = SizedLayout::dense(operand.sized_type()).broadcast(result).reshaped(source);
  if (!layout) {
    if (operand.constant() == nullptr) return std::nullopt;
    Sizes after = result;
    Sizes before = source;
    const bool is_fixed = fix_kept_axes(with_rank(operand, std::ssize(result)).sizes(), after, before);
    return is_fixed ? repeat_for_source(operand, after.pin(), before.pin()) : std::nullopt;
  }
  for (std::int64_t axis = 0; axis < layout->rank(); ++axis) {
    if (layout->strides[axis] == 0) layout->shape[axis] = 1;
  }
  return reshape(operand, layout->shape);
}

}  // namespace

Patch pointwise_before_view(const Site& site) {
  const auto* pointwise = site.root.as<Pointwise>();
  if (pointwise == nullptr) return {};
  const Values& inputs = site.root.inputs();
  const auto find_full_input = [&](bool (*test)(const Site&, Value)) {
    return std::ranges::find_if(inputs,
                                [&](Value x) { return x.sizes() == site.root.output().sizes() && test(site, x); });
  };
  // Moving would put a view on an input that is joinable already, and the rule would then move back.
  const auto viewed = find_full_input(is_view_of_joinable);
  if (viewed == inputs.end() || find_full_input(is_joinable) != inputs.end()) return {};

  Values operands;
  for (const Value input : inputs) {
    const std::optional<Value> operand = undo_view(*viewed->node, input);
    if (!operand) return {};
    operands.push_back(*operand);
  }
  Graph& graph = viewed->graph();
  return site.replace_with(graph.add(viewed->node->op(), graph.add(site.root.op(), operands))[0]);
}

}  // namespace inferfuse::rules
