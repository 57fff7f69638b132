#include <algorithm>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/matmul.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

bool multiplies_rows(Value value) {
  const Node& node = *value.node;
  return is_inner_product(value) ||
         (is_quantised_product(node) && node.as<MatMul>() != nullptr && node.input(1).rank() == 2);
}

/// Whether each index of `axis` is computed from that index of the inputs alone.
bool is_separable(Value value, std::int64_t axis) {
  if (const auto* norm = value.node->as<Norm>()) return std::ranges::count(norm->axes, axis) == 0;
  return value.node->as<Pointwise>() != nullptr || (multiplies_rows(value) && axis < value.rank() - 1);
}

}  // namespace

Patch slice_before_work(const Site& site) {
  const auto* part = site.root.as<Slice>();
  if (part == nullptr) return {};
  const Value whole = site.root.input(0);
  // A large part saves little, and may take a copy because its rows are not evenly spaced.
  if (!site.can_absorb(whole) || !is_separable(whole, part->axis) || 4 * part->size > whole.sizes()[part->axis])
    return {};

  Values inputs = whole.node->inputs();
  // A quantised product's sums are scaled in its own kernel, so the slice must get past that too.
  const auto keeps_all_sums = [&](Value x) {
    return is_quantised_product(*x.node) &&
           !(site.can_absorb(x) && x.sizes() == whole.sizes() && is_separable(x, part->axis));
  };
  if (std::ranges::any_of(inputs, keeps_all_sums)) return {};
  for (Value& input : std::span(inputs).first(multiplies_rows(whole) ? 1 : inputs.size())) {
    const std::int64_t axis = part->axis - (whole.rank() - input.rank());
    if (axis >= 0 && input.sizes()[axis] > 1) input = slice(input, axis, part->start, part->size, part->step);
  }
  return site.replace_with(whole.graph().add(whole.node->op(), inputs)[0]);
}

}  // namespace inferfuse::rules
