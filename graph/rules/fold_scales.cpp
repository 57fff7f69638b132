#include <algorithm>
#include <cmath>

#include "graph/build.h"
#include "graph/element.h"
#include "graph/operators/conv.h"
#include "graph/operators/norm.h"
#include "graph/rules/match.h"
#include "graph/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// A larger factor could push a weight or a bias out of float16's range, where the product itself stays inside.
constexpr double max_scale = 1024;

bool is_modest(Value scale) {
  return std::ranges::all_of(to_doubles(scale.constant()->value()), [](double s) { return std::abs(s) <= max_scale; });
}

/// Whether `product` has constant weights that can take over `scale`: one modest factor per output channel.
bool can_take_scale(const Site& site, Value product, Value scale) {
  if (!is_product(product) || !site.can_absorb(product) || product.node->input(1).constant() == nullptr) return false;
  const std::int64_t channel_axis = product.node->as<Conv>() != nullptr ? 1 : product.rank() - 1;
  const std::int64_t axis = channel_axis - (product.rank() - scale.rank());
  return axis >= 0 && scale.shape()[axis] == element_count(scale.shape()) && is_modest(scale);
}

/// Matches `product + bias` where the sum can be absorbed.
std::optional<WithConstant> match_biased_product(const Site& site, Value value) {
  const auto biased = site.can_absorb(value) ? match_with_constant(*value.node, Primitive::add) : std::nullopt;
  return biased && is_product(biased->variable) ? biased : std::nullopt;
}

/// Matches `primitive` on a value and a modest constant with one element for each index of the last axis.
std::optional<WithConstant> match_per_column(const Site& site, Value value, Primitive primitive) {
  const auto match = site.can_absorb(value) ? match_with_constant(*value.node, primitive) : std::nullopt;
  if (!match || match->constant.rank() == 0) return std::nullopt;
  const Shape& shape = match->constant.shape();
  const bool per_column = shape.back() == value.shape().back() && shape.back() == element_count(shape);
  return per_column && is_modest(match->constant) ? match : std::nullopt;
}

}  // namespace

Patch scale_into_weights(const Site& site) {
  const auto scaled = match_with_constant(site.root, Primitive::mul);
  if (!scaled || !can_take_scale(site, scaled->variable, scaled->constant)) return {};
  const Node& product = *scaled->variable.node;
  const Value weights = product.input(1);
  Shape per_filter(weights.rank(), 1);
  (product.as<Conv>() != nullptr ? per_filter.front() : per_filter.back()) = element_count(scaled->constant.shape());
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
  const Shape merged = broadcast_shapes(inner->constant.shape(), outer->constant.shape());
  if (element_count(merged) >
      std::max(element_count(inner->constant.shape()), element_count(outer->constant.shape()))) {
    return {};
  }
  return site.replace_with(inner->variable + (inner->constant + outer->constant));
}

Patch affine_into_weights(const Site& site) {
  if (!is_inner_product(site.root.output())) return {};
  const auto shifted = match_per_column(site, site.root.input(0), Primitive::add);
  const auto scaled = match_per_column(site, shifted ? shifted->variable : site.root.input(0), Primitive::mul);
  // A norm's results are centred and of unit size, so the two new terms cannot cancel more than the old ones did.
  if (!scaled || scaled->variable.node->as<Norm>() == nullptr) return {};
  const Value weights = site.root.input(1);
  const std::int64_t depth = weights.shape()[0];
  const auto multiply = [&](Value a, Value b) { return a.graph().add(site.root.op(), {a, b})[0]; };
  const Value product = multiply(scaled->variable, weights * reshape(scaled->constant, {depth, 1}));
  if (!shifted) return site.replace_with(product);
  const Value bias = multiply(reshape(shifted->constant, {1, depth}), weights);
  return site.replace_with(product + reshape(bias, {weights.shape()[1]}));
}

}  // namespace inferfuse::rules
