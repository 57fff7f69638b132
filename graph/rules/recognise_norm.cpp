#include <cmath>

#include "graph/build.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/reduce.h"
#include "graph/rules/match.h"
#include "graph/rules/rules.h"

namespace inferfuse::rules {
namespace {

const Reduce* as_mean(Value value) {
  const auto* reduce = value.node->as<Reduce>();
  return reduce != nullptr && reduce->kind == Reduce::Kind::mean && is_floating(value.element()) ? reduce : nullptr;
}

bool is_square_of(Value square, Value x) {
  const auto power = match_with_number(*square.node, Primitive::pow);
  return ((power && power->number == 2) || is_unary(*square.node, Primitive::mul)) && square.node->input(0) == x;
}

/// The `y` of `1 / y`.
std::optional<Value> reciprocal_of(Value value) {
  const auto* pointwise = value.node->as<Pointwise>();
  if (pointwise == nullptr || pointwise->expression.steps().size() != 3) return std::nullopt;
  const std::vector<Step>& steps = pointwise->expression.steps();
  const bool matches =
      steps[0].primitive == Primitive::literal && steps[0].number() == 1 && steps[2].primitive == Primitive::div;
  return matches ? std::optional(value.node->input(0)) : std::nullopt;
}

Patch match_norm(const Site& site, Value deviation, Value root) {
  const auto shifted = is_unary(*root.node, Primitive::sqrt)
                           ? match_with_number(*root.node->input(0).node, Primitive::add)
                           : std::nullopt;
  const Reduce* variance = shifted ? as_mean(shifted->variable) : nullptr;
  if (!shifted || variance == nullptr || !is_square_of(shifted->variable.node->input(0), deviation)) return {};

  const Node& difference = *deviation.node;
  const Reduce* mean = is_binary(difference, Primitive::sub) ? as_mean(difference.input(1)) : nullptr;
  const bool centred =
      mean != nullptr && mean->axes == variance->axes && difference.input(1).node->input(0) == difference.input(0);
  const Norm norm(variance->axes, static_cast<float>(shifted->number), centred);
  if (!std::isfinite(norm.epsilon) || norm.epsilon < 0) return {};
  return site.replace_with(apply(norm, {centred ? difference.input(0) : deviation}));
}

}  // namespace

Patch recognise_norm(const Site& site) {
  if (!site.options.fuse) return {};
  if (is_binary(site.root, Primitive::div)) return match_norm(site, site.root.input(0), site.root.input(1));
  if (!is_binary(site.root, Primitive::mul)) return {};
  const int scale = reciprocal_of(site.root.input(0)) ? 0 : 1;
  const std::optional<Value> root = reciprocal_of(site.root.input(scale));
  return root ? match_norm(site, site.root.input(1 - scale), *root) : Patch{};
}

}  // namespace inferfuse::rules
