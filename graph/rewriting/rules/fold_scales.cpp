#include <algorithm>

#include "graph/ir/build.h"
#include "graph/numerics/precision.h"
#include "graph/operators/conv.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Whether `product` has constant weights that can take over `scale`: one modest factor per output channel.
bool can_take_scale(const Site& site, Value product, Value scale) {
  if (!is_float_product(product) || !site.can_absorb(product) || product.node->input(1).constant() == nullptr)
    return false;
  const std::int64_t channel_axis = product.node->as<Conv>() != nullptr ? 1 : product.rank() - 1;
  const std::int64_t axis = channel_axis - (product.rank() - scale.rank());
  return axis >= 0 && scale.sizes()[axis] == element_count(scale.sizes()) && is_modest(*scale.constant());
}

/// Matches `product + bias` where the sum can be absorbed.
std::optional<WithConstant> match_biased_product(const Site& site, Value value) {
  const auto biased = site.can_absorb(value) ? match_with_constant(*value.node, Primitive::add) : std::nullopt;
  return biased && is_float_product(biased->variable) ? biased : std::nullopt;
}

}  // namespace

Patch scale_into_weights(const Site& site) {
  const auto scaled = match_with_constant(site.root, Primitive::mul);
  if (!scaled || !can_take_scale(site, scaled->variable, scaled->constant)) return {};
  const Node& product = *scaled->variable.node;
  const Value weights = product.input(1);
  Sizes per_filter(weights.rank(), 1);
  (product.as<Conv>() != nullptr ? per_filter.front() : per_filter.back()) = element_count(scaled->constant.sizes());
  const Values inputs{product.input(0), weights * reshape(scaled->constant, per_filter)};
  return site.replace_with(weights.graph().add(product.op(), inputs)[0]);
}

Patch scale_before_bias(const Site& site) {
  const auto scaled = match_with_constant(site.root, Primitive::mul);
  const auto biased = scaled ? match_biased_product(site, scaled->variable) : std::nullopt;
  if (!scaled || !biased || !can_take_scale(site, biased->variable, scaled->constant)) return {};
  const Value product = biased->variable * scaled->constant;
  return site.replace_with(product + biased->constant * scaled->constant);
}

Patch merge_biases(const Site& site) {
  const auto outer = match_with_constant(site.root, Primitive::add);
  const auto inner = outer ? match_biased_product(site, outer->variable) : std::nullopt;
  if (!outer || !inner) return {};
  // Two small constants that broadcast against each other could make a huge one.
  const Sizes merged = broadcast_shapes(inner->constant.sizes(), outer->constant.sizes());
  if (element_count(merged) >
      std::max(element_count(inner->constant.sizes()), element_count(outer->constant.sizes()))) {
    return {};
  }
  return site.replace_with(inner->variable + (inner->constant + outer->constant));
}

}  // namespace inferfuse::rules
