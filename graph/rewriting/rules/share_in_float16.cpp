// Some products take a quantised tensor as whole numbers in float16. It is then stored only so, for all its users.
#include <algorithm>
#include <iterator>
#include <set>
#include <span>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/concat.h"
#include "graph/operators/conv.h"
#include "graph/operators/gather.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

using enum DataType;

/// The inputs whose elements the node only moves.
std::span<const Value> moved_inputs(const Node& node) {
  return std::span(node.inputs()).first(node.as<Concat>() != nullptr ? node.inputs().size() : picks(node) ? 1 : 0);
}

/// The one node that uses the pointwise work on `x`, or null. Constants are the only other operands of that work.
const Node* user_after_pointwise_work(Value x) {
  constexpr std::size_t max_nodes = 64;
  std::set<const Node*> work{x.node};
  std::set<const Node*> users;
  for (std::vector<const Node*> pending{x.node}; !pending.empty() && work.size() < max_nodes;) {
    const Node* node = pending.back();
    pending.pop_back();
    for (const Use& use : node->uses()) {
      if (use.user->as<Pointwise>() == nullptr) {
        users.insert(use.user);
      } else if (work.insert(use.user).second) {
        pending.push_back(use.user);
      }
    }
  }
  const auto is_within = [&](Value input) { return input.constant() != nullptr || work.contains(input.node); };
  const auto is_closed = [&](const Node* node) {
    return node == x.node || std::ranges::all_of(node->inputs(), is_within);
  };
  return users.size() == 1 && work.size() < max_nodes && std::ranges::all_of(work, is_closed) ? *users.begin()
                                                                                              : nullptr;
}

/// Whether the product would in float16 be one kernel with the depthwise convolution after it. In 8 bits it would store
/// its result, which is the widest tensor of such a block, in 16.
bool expands_for_depthwise(const Site& site, const Node& product) {
  const auto* expansion = product.as<Conv>();
  if (expansion == nullptr || expansion->groups > 1 || tap_count(expansion->window) > 1) return false;
  const Node* next = user_after_pointwise_work(product.output());
  const Conv* filter = next != nullptr ? next->as<Conv>() : nullptr;
  if (filter == nullptr || next->input(1).constant() == nullptr || filter->groups < expansion_channel_unit ||
      filter->groups != product.output().sizes()[1] || filter->groups != next->output().sizes()[1])
    return false;

  // Only the kernel's shapes and types matter.
  Graph trial;
  const std::int64_t channels = round_up(filter->groups, expansion_channel_unit);
  const auto weights_like = [&](const Node& conv, DataType type) {
    Shape shape = conv.input(1).shape();
    shape[0] = channels;
    return broadcast(constant(trial, Tensor(type, {})), shape);
  };
  const bool is_quantised = as_quantised(*next->input(1).constant()).has_value();
  const DataType hidden = is_quantised ? float16 : float32;
  const Value x = trial.add_input({float16, product.input(0).sizes()});
  const Value wide = apply(Conv(expansion->window, 1, true), {x, weights_like(product, float16)});
  trial.set_outputs(
      {apply(Conv(filter->window, channels, is_quantised), {cast(wide, hidden), weights_like(*next, hidden)})});
  return site.has_kernel(trial);
}

/// Whether the node is a product with dequantised weights that will want its left operand `x` in float16.
bool multiplies_in_float16(const Site& site, const Node& node, const Quantised& x) {
  const bool is_product = node.as<Conv>() != nullptr || (node.op() && is_inner_product(node.output()));
  const Constant* weights = is_product ? node.input(1).constant() : nullptr;
  const std::optional<QuantisedWeights> factors = weights != nullptr ? as_quantised(*weights) : std::nullopt;
  if (!factors) return false;
  if (needs_float16(site, node, x.integers.element(), x.zero) || expands_for_depthwise(site, node)) return true;
  const auto centred = centre_constant(x.integers.graph().add_constant(factors->integers), node, 1);
  return centred && saves_launch_in_float16(node, x.centred(), *centred);
}

/// Whether the pointwise node, or those that follow it within `steps`, give the integers to a user in float16.
bool leads_to_float16(const Site& site, const Node& node, int steps = 3) {
  if (node.as<Pointwise>() == nullptr || node.inputs().size() > 1) return false;
  if (node.output().element() == float16) return true;
  const std::optional<Quantised> x = match_dequantised(site, node.output());
  return std::ranges::any_of(node.uses(), [&](const Use& use) {
    if (!x) return steps > 1 && leads_to_float16(site, *use.user, steps - 1);
    return use.slot == 0 && multiplies_in_float16(site, *use.user, *x);
  });
}

/// Whether any user needs the integers in float16, be it before or after they are moved.
bool is_wanted_in_float16(const Site& site, Value integers) {
  constexpr std::size_t max_tensors = 64;
  std::set<Value> seen;
  for (Values pending{integers}; !pending.empty() && seen.size() < max_tensors;) {
    const Value x = pending.back();
    pending.pop_back();
    if (!seen.insert(x).second) continue;
    std::ranges::copy(moved_inputs(*x.node), std::back_inserter(pending));
    for (const Use& use : x.node->uses()) {
      if (leads_to_float16(site, *use.user)) return true;
      if (use.slot < std::ssize(moved_inputs(*use.user))) pending.push_back(use.user->output());
    }
  }
  return false;
}

/// `integers - zero`, converted before any moves, where that can be part of an epilogue.
Value centred_in_float16(Value integers, double zero, int& moves_left) {
  const Node& node = *integers.node;
  const std::size_t moved = moved_inputs(node).size();
  if (moved == 0 || node.as<Gather>() != nullptr || moves_left-- <= 0)
    return cast(zero != 0 ? cast(integers, float32) - zero : cast(integers, float32), float16);
  Values inputs = node.inputs();
  for (Value& input : std::span(inputs).first(moved)) input = centred_in_float16(input, zero, moves_left);
  return integers.graph().add(node.op(), inputs)[0];
}

}  // namespace

Patch share_in_float16(const Site& site) {
  const std::optional<Quantised> x = site.options.fuse ? match_dequantised(site, site.root.output()) : std::nullopt;
  if (!x || !is_wanted_in_float16(site, x->integers)) return {};
  int moves_left = 32;
  return site.replace_with(cast(centred_in_float16(x->integers, x->zero, moves_left), float32) * x->scale);
}

}  // namespace inferfuse::rules
