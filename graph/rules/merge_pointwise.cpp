#include <algorithm>

#include "graph/build.h"
#include "graph/operators/pointwise.h"
#include "graph/rules/rules.h"

namespace inferfuse::rules {
namespace {

// These bound a kernel's registers and its compile time.
constexpr std::size_t max_steps = 96;
constexpr std::size_t max_operands = 12;

Patch merge(const Site& site, const Pointwise& outer, const Pointwise& inner, Value joint) {
  Expression merged;
  Values operands;
  const auto read = [&](Value value) {
    const auto number = static_cast<int>(std::ranges::find(operands, value) - operands.begin());
    if (number == std::ssize(operands)) operands.push_back(value);
    return merged.operand(number, value.element());
  };

  std::vector<int> inner_steps;
  for (const Value input : joint.node->inputs()) inner_steps.push_back(read(input));
  const int inner_result = merged.inline_expression(inner.expression, inner_steps);
  std::vector<int> outer_steps;
  for (const Value input : site.root.inputs()) outer_steps.push_back(input == joint ? inner_result : read(input));
  merged.inline_expression(outer.expression, outer_steps);

  if (merged.steps().size() > max_steps || operands.size() > max_operands) return {};
  return site.replace_with(apply(Pointwise(merged), operands));
}

Patch merge_any_input(const Site& site, std::int64_t min_elements) {
  const auto* outer = site.root.as<Pointwise>();
  if (outer == nullptr) return {};
  for (const Value input : site.root.inputs()) {
    const auto* inner = site.absorb<Pointwise>(input);
    if (inner == nullptr || element_count(input.shape()) < min_elements) continue;
    if (Patch patch = merge(site, *outer, *inner, input); !patch.empty()) return patch;
  }
  return {};
}

}  // namespace

Patch merge_pointwise(const Site& site) { return merge_any_input(site, element_count(site.root.output().shape())); }

Patch merge_broadcast_pointwise(const Site& site) { return merge_any_input(site, 0); }

}  // namespace inferfuse::rules
