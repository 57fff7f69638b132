// fuse_attention wants a product, a softmax and a product with only an epilogue between them. These rules clear away
// what exporters put there.
#include "graph/rewriting/rules/expose_attention.h"

#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/softmax.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

bool scales(const Node& node) {
  return match_with_number(node, Primitive::mul) || match_with_number(node, Primitive::div);
}

Axes last_two_swapped(std::int64_t rank) {
  Axes order = all_axes(rank);
  std::swap(order[rank - 1], order[rank - 2]);
  return order;
}

Value transposed(Value matrices) { return transpose(matrices, last_two_swapped(matrices.rank())); }

Sizes batch_of(Value matrices) { return {matrices.sizes().begin(), matrices.sizes().end() - 2}; }

Value with_batch(Value matrices, Sizes batch) {
  batch.insert(batch.end(), matrices.sizes().end() - 2, matrices.sizes().end());
  return reshape(matrices, batch);
}

/// Views, and pointwise work without other operands, that lead from `source` to some value.
struct Path {
  Value source;
  std::vector<const Node*> steps;

  Path(const Site& site, Value end) : source(end) {
    while (steps.size() < max_path_length && (rearranges(*source.node) || maps_each_element(*source.node)) &&
           site.can_absorb(source.node->input(0))) {
      steps.insert(steps.begin(), source.node);
      source = source.node->input(0);
    }
  }

  /// Whether it ends in the source's matrices, in their order, and at most regroups the batch axes.
  bool keeps_matrices(bool transposes_them) const {
    std::optional<SizedLayout> layout = SizedLayout::dense(source.sized_type());
    for (const Node* step : steps) {
      if (layout && rearranges(*step)) layout = step->as<View>()->apply(*layout);
    }
    if (!layout || layout->rank() < 2 || source.rank() < 2) return false;
    if (transposes_them) layout = layout->transposed(last_two_swapped(layout->rank()));
    if (!std::equal(layout->shape.end() - 2, layout->shape.end(), source.sizes().end() - 2)) return false;
    return coalesced(*layout).strides == Sizes{1};
  }

  bool has_views() const {
    return std::ranges::any_of(steps, [](const Node* step) { return rearranges(*step); });
  }

  bool is_linear() const {
    return std::ranges::all_of(steps, [](const Node* step) { return rearranges(*step) || scales(*step); });
  }

  /// Does its pointwise work on `x`.
  Value without_views(Value x) const {
    for (const Node* step : steps) x = rearranges(*step) ? x : x.graph().add(step->op(), {x})[0];
    return x;
  }
};

bool leads_to_softmax(const Node* node) {
  for (std::size_t distance = 0; distance < max_path_length && node->uses().size() == 1; ++distance) {
    node = node->uses()[0].user;
    if (node->as<Pointwise>() == nullptr) return is_row_softmax(*node);
  }
  return false;
}

/// What the pointwise work that ends in `x` starts from. A mask or a bias is smaller than the scores, or comes second.
Value before_masks(const Site& site, Value x) {
  for (std::size_t distance = 0; distance < max_path_length && x.node->as<Pointwise>() != nullptr; ++distance) {
    const auto is_scores = [&](Value input) { return input.sizes() == x.sizes() && site.can_absorb(input); };
    const auto next = std::ranges::find_if(x.node->inputs(), is_scores);
    if (next == x.node->inputs().end()) break;
    x = *next;
  }
  return x;
}

}  // namespace

bool is_float_matmul(Value value) { return value.node->as<MatMul>() != nullptr && is_float_product(value); }

bool maps_each_element(const Node& node) { return node.as<Pointwise>() != nullptr && node.inputs().size() == 1; }

bool is_row_softmax(const Node& node) {
  const auto* softmax = node.as<Softmax>();
  return softmax != nullptr && !softmax->logarithm && softmax->axes == Axes{node.output().rank() - 1};
}

bool rearranges(const Node& node) { return node.as<Reshape>() != nullptr || node.as<Transpose>() != nullptr; }

std::optional<Value> match_nan_guard(Value value) {
  const auto* pointwise = value.node->as<Pointwise>();
  if (pointwise == nullptr || value.node->inputs().size() != 2) return std::nullopt;
  const std::vector<Step>& steps = pointwise->expression.steps();
  if (steps.size() != 4 || steps[3].primitive != Primitive::select || steps[1].primitive != Primitive::literal ||
      steps[1].number() != 0)
    return std::nullopt;
  const Node& is_nan = *value.node->input(0).node;
  const Value guarded = value.node->input(1);
  const bool matches = is_unary(is_nan, Primitive::bit_not) && is_unary(*is_nan.input(0).node, Primitive::equal) &&
                       is_nan.input(0).node->input(0) == guarded;
  return matches ? std::optional(guarded) : std::nullopt;
}

Patch softmax_before_reshape(const Site& site) {
  if (!site.options.fuse || !is_row_softmax(site.root) || !site.can_absorb(site.root.input(0))) return {};
  const Path path(site, site.root.input(0));
  // The fastest kernel takes two batch axes. A constant mask with more is better moved before its reshape.
  if (!path.has_views() || path.source.rank() > 4 || path.source.node->as<Pointwise>() == nullptr ||
      !path.keeps_matrices(false) || !is_float_matmul(Path(site, before_masks(site, path.source)).source))
    return {};
  const Softmax softmax({path.source.rank() - 1}, false, site.root.as<Softmax>()->guarded);
  return site.replace_with(reshape(apply(softmax, {path.without_views(path.source)}), site.root.output().sizes()));
}

Patch reshape_before_bias(const Site& site) {
  if (!site.options.fuse || site.root.as<Reshape>() == nullptr || !leads_to_softmax(&site.root)) return {};
  const Value biased = site.root.input(0);
  const Value result = site.root.output();
  if (site.absorb<Pointwise>(biased) == nullptr || biased.rank() < 3 || result.rank() < 3 ||
      !std::equal(result.sizes().end() - 2, result.sizes().end(), biased.sizes().end() - 2) ||
      !is_float_matmul(before_masks(site, biased)))
    return {};
  Values operands;
  for (const Value input : biased.node->inputs()) {
    const Value operand = with_rank(input, biased.rank());
    const bool is_shared = element_count(batch_of(operand)).is(1);
    if (!is_shared && batch_of(operand) != batch_of(biased)) return {};
    operands.push_back(with_batch(operand, is_shared ? Sizes(result.rank() - 2, 1) : batch_of(result)));
  }
  return site.replace_with(result.graph().add(biased.node->op(), operands)[0]);
}

Patch sum_biases_first(const Site& site) {
  if (!site.options.fuse || site.root.as<Reshape>() == nullptr || !leads_to_softmax(&site.root)) return {};
  const Sizes& matrices = site.root.output().sizes();
  const Sizes& split = site.root.input(0).sizes();
  Values biases;
  Value x = site.root.input(0);
  while (biases.size() < max_path_length && site.can_absorb(x) && is_binary(*x.node, Primitive::add)) {
    const int side = x.node->input(0).sizes() == split ? 0 : 1;
    biases.push_back(x.node->input(1 - side));
    x = x.node->input(side);
  }
  if (site.absorb<Reshape>(x) == nullptr || x.sizes() != split) return {};
  const Value scores = x.node->input(0);
  const auto lacks_strides = [&](Value bias) {
    return bias.constant() == nullptr && !SizedLayout::dense(bias.sized_type()).broadcast(split).reshaped(matrices);
  };
  if (scores.sizes() != matrices || !site.can_absorb(scores) || !is_float_matmul(before_masks(site, scores)) ||
      std::ranges::none_of(biases, lacks_strides))
    return {};
  Value sum = biases[0];
  for (const Value bias : std::span(biases).subspan(1)) sum = bias + sum;
  return site.replace_with(scores + reshape(broadcast(sum, split), matrices));
}

Patch align_scores(const Site& site) {
  if (!site.options.fuse || !rearranges(site.root) || !leads_to_softmax(&site.root)) return {};
  const Path path(site, site.root.output());
  if (!is_float_matmul(path.source)) return {};
  const Value left = path.source.node->input(0);
  const Value right = path.source.node->input(1);
  const bool is_straight = path.keeps_matrices(false);
  if (batch_of(left) != batch_of(right) || !(is_straight || path.keeps_matrices(true))) return {};
  const Sizes batch = batch_of(site.root.output());
  const Values operands{with_batch(is_straight ? left : transposed(right), batch),
                        with_batch(is_straight ? right : transposed(left), batch)};
  return site.replace_with(path.without_views(apply(MatMul(), operands)));
}

Patch align_values(const Site& site) {
  if (!site.options.fuse || site.root.as<MatMul>() == nullptr || !is_float_product(site.root.output()) ||
      batch_of(site.root.input(0)) != batch_of(site.root.input(1)))
    return {};
  for (const int side : {0, 1}) {
    const Path path(site, site.root.input(side));
    if (path.steps.empty() || !is_row_softmax(*path.source.node) || !path.keeps_matrices(side == 1)) continue;
    if (!path.is_linear() && !path.has_views()) continue;
    // Without its scale, a quantiser's result might not fit 16 bits.
    const Value weights = path.is_linear() ? path.source : path.without_views(path.source);
    const Value values = side == 0 ? site.root.input(1) : transposed(site.root.input(0));
    const Value product = apply(MatMul(), {weights, with_batch(values, batch_of(weights))});
    const Value mixed = path.is_linear() ? path.without_views(product) : product;
    const Value regrouped = with_batch(mixed, batch_of(values));
    return site.replace_with(side == 0 ? regrouped : transposed(regrouped));
  }
  return {};
}

Patch unflatten_softmax(const Site& site) {
  if (!site.options.fuse || site.root.as<Reshape>() == nullptr) return {};
  // Between the reshapes there may also be a quantiser's steps.
  std::vector<const Node*> steps;
  Value x = site.root.input(0);
  const auto is_softmax = [](const Node* node) { return is_row_softmax(*node); };
  for (; steps.size() < max_path_length && site.can_absorb(x) && x.node->inputs().size() == 1 &&
         (x.node->as<Pointwise>() != nullptr || is_softmax(x.node));
       x = x.node->input(0))
    steps.insert(steps.begin(), x.node);
  if (std::ranges::none_of(steps, is_softmax) || x.node->as<Reshape>() == nullptr) return {};
  Value y = x.node->input(0);
  if (y.rank() == 0 || y.sizes() != site.root.output().sizes() || y.sizes().back() != x.sizes().back()) return {};
  for (const Node* step : steps) {
    y = is_softmax(step) ? apply(Softmax({y.rank() - 1}, false, step->as<Softmax>()->guarded), {y})
                         : y.graph().add(step->op(), {y})[0];
  }
  return site.replace_with(y);
}

Patch guard_into_softmax(const Site& site) {
  const std::optional<Value> weights = site.options.fuse ? match_nan_guard(site.root.output()) : std::nullopt;
  if (!weights || !is_row_softmax(*weights->node)) return {};
  return site.replace_with(apply(Softmax(weights->node->as<Softmax>()->axes, false, true), {weights->node->input(0)}));
}

}  // namespace inferfuse::rules
