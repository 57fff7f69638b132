// nn.MultiheadAttention, and any attention written for bmm, puts the heads into the batch axis. No stride describes
// that axis in a projection's result, so the queries, the keys, the values and the result would each be copied.
#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/matmul.h"
#include "graph/operators/softmax.h"
#include "graph/rewriting/rules/expose_attention.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// The sizes of which a reshape made the first axis of `x`: the batch and the heads.
std::optional<Sizes> merged_axes(Value x) {
  const Size merged = x.sizes()[0];
  std::int64_t axis = 0;
  for (std::size_t step = 0; step < max_path_length; ++step, x = x.node->input(0)) {
    if (maps_each_element(*x.node)) continue;
    if (const auto* transposition = x.node->as<Transpose>()) {
      axis = transposition->permutation[axis];
      continue;
    }
    if (x.node->as<Reshape>() == nullptr) break;
    const Size outer = element_count(std::span(x.sizes()).first(axis));
    const Sizes& source = x.node->input(0).sizes();
    const auto starts_there = [&] {
      return !source[axis].is(1) && element_count(std::span(source).first(axis)).is(outer);
    };
    for (axis = 0; axis < std::ssize(source) && !starts_there();) ++axis;
    if (axis == std::ssize(source) || source[axis].sample() == 0) break;
    const Size heads = merged.sample() / source[axis].sample();
    if (!(source[axis] * heads).is(merged)) break;
    if (!heads.is(1)) return Sizes{source[axis], heads};
  }
  return std::nullopt;
}

/// `x` with `axis` split in two. That is done before any transposes and conversions, to meet the reshape that merged
/// it.
Value unmerged(const Site& site, Value x, std::int64_t axis, const Sizes& parts,
               std::size_t steps_left = max_path_length) {
  const bool moves = steps_left > 0 && site.can_absorb(x);
  if (moves && maps_each_element(*x.node))
    return x.graph().add(x.node->op(), {unmerged(site, x.node->input(0), axis, parts, steps_left - 1)})[0];
  if (const auto* transposition = x.node->as<Transpose>(); moves && transposition != nullptr) {
    const std::int64_t source = transposition->permutation[axis];
    Axes order = transposition->permutation;
    for (std::int64_t& from : order) from += from > source ? 1 : 0;
    order.insert(order.begin() + axis + 1, source + 1);
    return transpose(unmerged(site, x.node->input(0), source, parts, steps_left - 1), order);
  }
  Sizes sizes = x.sizes();
  sizes[axis] = parts[1];
  sizes.insert(sizes.begin() + axis, parts[0]);
  return reshape(x, sizes);
}

/// The product, the pointwise work and the softmax that make `weights`, in that order. Empty unless there are such.
std::vector<const Node*> steps_to(const Site& site, Value weights) {
  const auto is_next = [&](Value x) { return x.sizes() == weights.sizes() && site.can_absorb(x); };
  std::vector<const Node*> steps;
  for (Value x = weights; steps.size() < max_path_length && is_next(x);) {
    steps.insert(steps.begin(), x.node);
    if (is_float_matmul(x)) {
      if (std::ranges::any_of(steps, [](const Node* step) { return is_row_softmax(*step); })) return steps;
      break;
    }
    const auto next = std::ranges::find_if(x.node->inputs(), is_next);
    if (next == x.node->inputs().end() || (x.node->as<Pointwise>() == nullptr && !is_row_softmax(*x.node))) break;
    x = *next;
  }
  return {};
}

}  // namespace

Patch unflatten_heads(const Site& site) {
  const Value result = site.root.output();
  if (!site.options.fuse || result.rank() != 3 || !is_float_matmul(result) || site.root.input(0).rank() != 3 ||
      !site.root.input(0).sizes()[0].is(result.sizes()[0]))
    return {};
  std::vector<const Node*> steps = steps_to(site, site.root.input(0));
  if (steps.empty()) return {};
  std::optional<Sizes> batch;
  for (const Value operand : {steps[0]->input(0), steps[0]->input(1), site.root.input(1)}) {
    if (operand.rank() != 3 || !operand.sizes()[0].is(result.sizes()[0])) return {};
    if (!batch) batch = merged_axes(operand);
  }
  if (!batch) return {};

  steps.push_back(&site.root);
  Value latest;
  const Node* previous = nullptr;
  for (const Node* step : steps) {
    Values operands;
    for (const Value input : step->inputs()) {
      const bool is_shared = input.rank() < 3 || input.sizes()[0] == 1;
      operands.push_back(input.node == previous ? latest
                         : is_shared            ? with_rank(input, 4)
                                                : unmerged(site, input, 0, *batch));
    }
    const auto* softmax = step->as<Softmax>();
    latest = softmax != nullptr ? apply(Softmax({3}, false, softmax->guarded), operands)
                                : result.graph().add(step->op(), operands)[0];
    previous = step;
  }
  return site.replace_with(reshape(latest, result.sizes()));
}

}  // namespace inferfuse::rules
