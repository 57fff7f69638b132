// The "rotate half" of a rotary embedding takes a negation and two copies as exporters write it. Its halves are those
// of a head, as in Llama, or those of each pair of neighbours, as in GPT-J.
#include "graph/ir/build.h"
#include "graph/operators/concat.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

/// What was reshaped to make `x`, or else `x`.
Value before_reshapes(Value x) {
  while (x.node->as<Reshape>() != nullptr) x = x.node->input(0);
  return x;
}

/// Whether the node takes, from each pair of runs of `length` elements along its last axis, the one numbered `which`.
bool takes_runs(const Node& node, const Size& length, int which) {
  const auto* part = node.as<Slice>();
  if (part == nullptr || part->axis != node.output().rank() - 1 || !part->start.is(which * length) ||
      !node.input(0).sizes().back().is(2 * part->size))
    return false;
  return part->step == 1 ? part->size.is(length) : part->step == 2 && length.is(1);
}

Patch mirror(const Site& site, bool of_pairs) {
  const auto* joined = site.root.as<Concat>();
  const Value result = site.root.output();
  if (joined == nullptr || joined->axis != result.rank() - 1 || site.root.inputs().size() != 2 ||
      !is_floating(result.element()))
    return {};
  const Value negated = before_reshapes(site.root.input(0));
  if (!is_unary(*negated.node, Primitive::neg) || !site.can_absorb(negated)) return {};
  const Node& upper = *before_reshapes(negated.node->input(0)).node;
  const Node& lower = *before_reshapes(site.root.input(1)).node;
  const Size half = site.root.input(0).sizes().back();
  if (half.is(1) != of_pairs || !site.root.input(1).sizes().back().is(half) || !takes_runs(lower, half, 0) ||
      !takes_runs(upper, half, 1) || upper.input(0) != lower.input(0))
    return {};

  Sizes pairs = result.sizes();
  pairs.back() = 2;
  pairs.push_back(half);
  const Value signs = constant(result.graph(), make_tensor(result.element(), {2, 1}, {-1, 1}));
  return site.replace_with(
      reshape(slice(reshape(lower.input(0), pairs), joined->axis, 1, 2, -1) * signs, result.sizes()));
}

}  // namespace

Patch mirror_halves(const Site& site) { return mirror(site, false); }

Patch mirror_pairs(const Site& site) { return mirror(site, true); }

}  // namespace inferfuse::rules
