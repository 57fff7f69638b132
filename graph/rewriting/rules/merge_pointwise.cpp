#include <algorithm>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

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

bool reads_product(const Node& node) {
  return std::ranges::any_of(node.inputs(),
                             [](Value x) { return is_float_product(x) || is_quantised_product(*x.node); });
}

template <class Predicate>
bool has_step_of(const Node& node, const Predicate& is_wanted) {
  return std::ranges::any_of(node.as<Pointwise>()->expression.steps(), is_wanted, &Step::type);
}

/// Whether it is work on positions, in types too wide for the fast paths of the kernel that would take it in.
bool is_wide_table(const Node& node) {
  return node.follows_sizes() && has_step_of(node, [](DataType type) { return size_of(type) > 4; });
}

bool exceeds_float32(const Node& node) {
  return has_step_of(node, [](DataType type) { return size_of(type) >= 4 && type != DataType::float32; });
}

template <class Predicate>
Patch merge_any_input(const Site& site, const Predicate& is_wanted) {
  const auto* outer = site.root.as<Pointwise>();
  if (outer == nullptr) return {};
  for (const Value input : site.root.inputs()) {
    const auto* inner = site.absorb<Pointwise>(input);
    if (inner == nullptr || !is_wanted(input)) continue;
    if (is_wide_table(*input.node) && !site.root.follows_sizes()) continue;
    if (Patch patch = merge(site, *outer, *inner, input); !patch.empty()) return patch;
  }
  return {};
}

/// Whether the node widens its one input, takes at most a number off it, and scales it by another.
bool is_dequantisation(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  if (pointwise == nullptr || node.inputs().size() != 1 || size_of(node.input(0).element()) > 2) return false;
  const std::vector<Step>& steps = pointwise->expression.steps();
  return steps.size() >= 4 && steps.size() <= 6 && steps[1].primitive == Primitive::cast &&
         steps[1].type == DataType::float32 && steps.back().primitive == Primitive::mul &&
         steps[steps.back().arguments[1]].primitive == Primitive::literal;
}

/// Whether pointwise work takes the node's result to 8 bits, within so many nodes.
bool is_then_quantised(const Node& node, int nodes = 8) {
  return nodes > 0 && std::ranges::any_of(node.uses(), [&](const Use& use) {
           return use.user->as<Pointwise>() != nullptr &&
                  (is_8_bit(use.user->output().element()) || is_then_quantised(*use.user, nodes - 1));
         });
}

/// Whether the user is a norm that will do the dequantisation itself, and so read a quarter of the bytes. One of a
/// single row, or with a float result, had better become part of the next product.
bool is_norm_of_bytes(const Site& site, const Node& dequantisation, const Node& user) {
  if (user.as<Norm>() == nullptr || !is_then_quantised(user)) return false;
  if (const Sizes& sizes = user.output().sizes(); element_count(sizes).is(sizes.back())) return false;
  Graph trial;
  const Values floats = trial.add(dequantisation.op(), {trial.add_input(dequantisation.input(0).sized_type())});
  trial.set_outputs(trial.add(user.op(), floats));
  return site.has_kernel(trial);
}

bool is_whole(const Site& site, Value input) {
  return element_count(input.sizes()) == element_count(site.root.output().sizes());
}

}  // namespace

Patch merge_pointwise(const Site& site) {
  return merge_any_input(site, [&](Value input) { return is_whole(site, input) && !is_8_bit(input.element()); });
}

Patch dequantise_in_users(const Site& site) {
  const auto* outer = site.root.as<Pointwise>();
  if (outer == nullptr) return {};
  for (const Value input : site.root.inputs()) {
    if (!is_dequantisation(*input.node) || !site.may_join(*input.node) || !is_whole(site, input)) continue;
    std::vector<const Node*> others;
    for (const Use& use : input.node->uses()) {
      if (use.user->as<Pointwise>() == nullptr && others.size() < 2) others.push_back(use.user);
    }
    if (others.size() > 1 || (!others.empty() && !is_norm_of_bytes(site, *input.node, *others[0]))) continue;
    if (Patch patch = merge(site, *outer, *input.node->as<Pointwise>(), input); !patch.empty()) return patch;
  }
  return {};
}

Patch merge_quantised_pointwise(const Site& site) {
  // A norm's dequantisation is left to dequantise_in_rows.
  if (is_dequantisation(site.root) && site.root.uses().size() == 1 &&
      is_norm_of_bytes(site, site.root, *site.root.uses()[0].user))
    return {};
  // Scales and zero points that are only known at run time are not worth a launch of their own.
  const bool follows_quantised =
      std::ranges::any_of(site.root.inputs(), [](Value x) { return is_quantised_product(*x.node); });
  // Only one product can take the result as its epilogue. Another had better store 8 bits than its sums.
  return merge_any_input(site, [&](Value input) {
    if (!is_whole(site, input))
      return follows_quantised &&
             (is_binary(*input.node, Primitive::mul) || match_with_number(*input.node, Primitive::mul));
    return is_8_bit(input.element()) && !(reads_product(site.root) && reads_product(*input.node));
  });
}

Patch merge_broadcast_pointwise(const Site& site) {
  // Wide work on a row of positions would slow down narrow work on a whole matrix of them, such as a causal mask.
  return merge_any_input(site, [&](Value input) { return !is_wide_table(*input.node) || is_wide_table(site.root); });
}

Patch merge_narrow_broadcast_pointwise(const Site& site) {
  return merge_any_input(site, [&](Value input) { return !exceeds_float32(*input.node); });
}

}  // namespace inferfuse::rules
