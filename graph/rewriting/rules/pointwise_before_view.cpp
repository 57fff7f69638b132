#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

bool is_reversible_view(const Node& node) { return node.as<Reshape>() != nullptr || node.as<Transpose>() != nullptr; }

/// Whether pointwise work on `value` could join its producer.
bool is_joinable(const Site& site, Value value) {
  return (is_float_product(value) || value.node->as<Pointwise>() != nullptr) && site.can_absorb(value);
}

bool is_view_of_joinable(const Site& site, Value value) {
  if (!is_reversible_view(*value.node)) return false;
  // The views that have been passed pile up, so in a long chain each step would pass more of them.
  constexpr int max_views = 6;
  for (int views = 0; views < max_views && is_reversible_view(*value.node) && site.can_absorb(value); ++views)
    value = value.node->input(0);
  return is_joinable(site, value);
}

/// `operand`, which broadcasts to the view's result, rearranged to broadcast to the view's input.
std::optional<Value> undo_view(const Node& view, Value operand) {
  const Shape& result = view.output().shape();
  if (operand == view.output()) return view.input(0);
  if (const auto* transposition = view.as<Transpose>()) {
    return transpose(with_rank(operand, std::ssize(result)), invert_permutation(transposition->permutation));
  }
  std::optional<Layout> layout = Layout::dense(operand.type()).broadcast(result).reshaped(view.input(0).shape());
  if (!layout) return std::nullopt;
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
                                [&](Value x) { return x.shape() == site.root.output().shape() && test(site, x); });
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
