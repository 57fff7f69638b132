// Exporters write attention as two products and a softmax, with scales, masks and repeated heads around them.
#include <algorithm>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/operators/attention.h"
#include "graph/operators/matmul.h"
#include "graph/operators/softmax.h"
#include "graph/operators/update.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/expose_attention.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

/// How many nodes are followed in search of the next part.
constexpr int max_nodes_between_parts = 8;

/// The value before any products with numbers, which go into `scale`.
Value without_scales(Value x, double& scale) {
  for (int step = 0; step < max_nodes_between_parts; ++step) {
    const std::optional<WithNumber> factor = match_with_number(*x.node, Primitive::mul);
    const std::optional<WithNumber> divisor = match_with_number(*x.node, Primitive::div);
    if (!factor && !divisor) break;
    scale *= factor ? factor->number : 1 / divisor->number;
    x = x.node->input(0);
  }
  return x;
}

/// The heads that were repeated to make `heads`, or else those themselves.
Value unrepeated_heads(Value heads) {
  std::vector<const View*> views;
  Value repeated = heads;
  for (; views.size() < max_nodes_between_parts && rearranges(*repeated.node); repeated = repeated.node->input(0))
    views.insert(views.begin(), repeated.node->as<View>());
  if (repeated.node->as<Broadcast>() == nullptr || repeated.rank() != 5) return heads;
  std::optional<SizedLayout> layout = SizedLayout::dense(repeated.sized_type());
  for (const View* view : views) layout = layout ? view->apply(*layout) : std::nullopt;
  const Sizes& whole = repeated.sizes();
  const Value single = with_rank(repeated.node->input(0), 5);
  const bool matches = layout && layout->is_dense() &&
                       heads.sizes() == Sizes{whole[0], whole[1] * whole[2], whole[3], whole[4]} &&
                       single.sizes() == Sizes{whole[0], whole[1], 1, whole[3], whole[4]};
  return matches ? reshape(single, {whole[0], whole[1], whole[3], whole[4]}) : heads;
}

/// What leads from the first product to the softmax.
struct Scores {
  Value product;
  double scale = 1;
  std::optional<Value> bias = std::nullopt;

  void add(Value term) { bias = bias ? term + *bias : term; }
};

/// The number that `select(condition, a, b)` has as its argument `index`, if that would hide a key.
std::optional<double> hiding_number(const Node& select, int index) {
  const std::vector<Step>& steps = select.as<Pointwise>()->expression.steps();
  const Step& argument = steps[steps.back().arguments.at(index)];
  const bool hides = argument.primitive == Primitive::literal && argument.number() <= Attention::hiding_bias;
  return hides ? std::optional(argument.number()) : std::nullopt;
}

bool is_select_with_number(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  return pointwise != nullptr && node.inputs().size() == 2 && pointwise->expression.steps().size() == 4 &&
         pointwise->expression.steps().back().primitive == Primitive::select &&
         node.input(0).element() == DataType::boolean;
}

/// Whether it is all that add_mask() makes.
bool is_added_mask(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  return pointwise != nullptr && node.inputs().size() == 2 && pointwise->expression.steps().size() == 6 &&
         step_before_hiding(pointwise->expression) != 5;
}

std::optional<Scores> match_scores(const Site& site, Value x, const Sizes& shape,
                                   int steps_left = max_nodes_between_parts) {
  if (steps_left == 0 || !site.can_absorb(x) || x.sizes() != shape) return std::nullopt;
  const Node& node = *x.node;
  if (node.as<MatMul>() != nullptr) return is_float_product(x) ? std::optional(Scores{x}) : std::nullopt;
  const auto before = [&](std::size_t slot) { return match_scores(site, node.input(slot), shape, steps_left - 1); };

  const std::optional<WithNumber> factor = match_with_number(node, Primitive::mul);
  const std::optional<WithNumber> divisor = match_with_number(node, Primitive::div);
  if (factor || divisor) {
    std::optional<Scores> scores = before(0);
    if (!scores || scores->bias) return std::nullopt;
    scores->scale *= factor ? factor->number : 1 / divisor->number;
    return scores;
  }
  for (std::size_t slot = 0; slot < (is_added_mask(node) ? 1 : is_binary(node, Primitive::add) ? 2 : 0); ++slot) {
    std::optional<Scores> scores = before(slot);
    if (!scores) continue;
    scores->add(node.input(1 - slot));
    return scores;
  }
  // Such a bias hides a key, which does what putting it in the score's place does.
  for (int index = 1; index <= 2 && is_select_with_number(node); ++index) {
    const std::optional<double> number = hiding_number(node, index);
    std::optional<Scores> scores = number ? before(1) : std::nullopt;
    if (!scores) continue;
    const Value open = scores->bias.value_or(scalar_like(x, 0));
    scores->bias = index == 1 ? where(node.input(0), *number, open) : where(node.input(0), open, *number);
    return scores;
  }
  return std::nullopt;
}

/// Whether the values are a KV cache, which is a decoder's, so that about half of a prompt's keys are hidden.
bool is_cache(Value values) {
  const Node& node = *values.node;
  if (node.as<Slice>() != nullptr && overwrites_input(*node.input(0).node)) return true;
  return std::ranges::any_of(node.uses(), [&](const Use& use) { return values.graph().is_output(use); });
}

/// Whether a bias of these sizes differs among the queries but not among the heads, as a causal mask or a window's
/// does.
bool is_mask(const Sizes& sizes) {
  const std::size_t rank = sizes.size();
  return rank >= 2 && !sizes[rank - 1].is(1) && !sizes[rank - 2].is(1) && (rank == 2 || sizes[rank - 3].is(1));
}

/// Whether storing the scores would cost more than plain products gain. The wider the heads, the more those gain.
bool are_many(const Sizes& scores, const Size& width) {
  constexpr std::int64_t max_scores_per_feature = 1 << 16;
  constexpr std::int64_t max_short_row = 128;
  return element_count(scores) >= max_scores_per_feature * width && scores.back() > max_short_row;
}

/// Where many queries see all keys, plain products are a little faster. For a free number of queries they take more
/// than that to set up for each new shape.
bool beats_products(const Size& queries, Value values, const Scores& scores) {
  return queries.is(1) || !queries.is_constant() || is_cache(values) ||
         (scores.bias && is_mask(scores.bias->sizes())) || are_many(scores.product.sizes(), values.sizes().back());
}

Patch recognise(const Site& site, bool needs_repeats) {
  const Value result = site.root.output();
  if (!site.options.fuse || site.root.as<MatMul>() == nullptr || !is_float_product(result) ||
      result.element() == DataType::float64 || result.rank() > 4 || !site.can_absorb(site.root.input(0)))
    return {};
  const std::optional<Value> unguarded = match_nan_guard(site.root.input(0));
  const Node& softmax = *unguarded.value_or(site.root.input(0)).node;
  if (!is_row_softmax(softmax) || softmax.uses().size() != (unguarded ? 2 : 1)) return {};
  std::optional<Scores> scores = match_scores(site, softmax.input(0), softmax.output().sizes());
  if (!scores) return {};

  const Value queries = with_rank(without_scales(scores->product.node->input(0), scores->scale), 4);
  const Value columns = with_rank(without_scales(scores->product.node->input(1), scores->scale), 4);
  Value keys = without_scales(transpose(columns, {0, 1, 3, 2}), scores->scale);
  Value values = with_rank(site.root.input(1), 4);
  if (!std::isnormal(static_cast<float>(scores->scale)) || keys.sizes()[0] != queries.sizes()[0] ||
      !std::equal(keys.sizes().begin(), keys.sizes().end() - 1, values.sizes().begin()) ||
      (keys.sizes()[1] != queries.sizes()[1] && keys.sizes()[1] != 1))
    return {};
  // Constant operands are packed once, which suits the plain products.
  if (keys.constant() != nullptr || values.constant() != nullptr) return {};
  const Value shared_keys = unrepeated_heads(keys);
  const Value shared_values = unrepeated_heads(values);
  if (shared_keys != keys && shared_keys.sizes()[1] == shared_values.sizes()[1]) {
    keys = shared_keys;
    values = shared_values;
  } else if (needs_repeats || !beats_products(queries.sizes()[2], values, *scores)) {
    return {};
  }
  const Attention::Operands operands{queries, keys, values,
                                     scores->bias ? std::optional(with_rank(*scores->bias, 4)) : std::nullopt};
  const Attention attention(scores->scale, 0, unguarded || softmax.as<Softmax>()->guarded);
  return site.replace_with(reshape(apply(attention, operands.list()), result.sizes()));
}

}  // namespace

Patch recognise_attention(const Site& site) { return recognise(site, false); }

Patch recognise_grouped_attention(const Site& site) { return recognise(site, true); }

}  // namespace inferfuse::rules
