// Exporters write a norm as its formula, with the factors in any order. TensorFlow also multiplies it out.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/reduce.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

struct Arguments {
  Term first;
  Term second;
};

/// The ways to read `term` as one `primitive` on two arguments: none, one, or two if it commutes.
std::vector<Arguments> readings(const Term& term, Primitive primitive) {
  const auto* value = std::get_if<Value>(&term);
  const auto* pointwise = value != nullptr ? value->node->as<Pointwise>() : nullptr;
  if (pointwise == nullptr || pointwise->expression.steps().back().primitive != primitive) return {};
  const std::vector<Step>& steps = pointwise->expression.steps();
  std::array<Term, 2> terms;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Step& step = steps[steps.back().arguments.at(i)];
    if (arity(step.primitive) > 0) return {};
    terms.at(i) = step.primitive == Primitive::literal ? Term(step.number()) : value->node->input(step.arguments[0]);
  }
  if (primitive != Primitive::add && primitive != Primitive::mul) return {{terms[0], terms[1]}};
  return {{terms[0], terms[1]}, {terms[1], terms[0]}};
}

Value before_reshape(Value x) { return x.node->as<Reshape>() != nullptr ? x.node->input(0) : x; }

/// The reduction behind `value`, if that is a mean of floats or a sum over the number of its terms.
const Node* match_mean(Value value) {
  const auto divided = match_with_number(*before_reshape(value).node, Primitive::div);
  const Node* node = before_reshape(divided ? divided->variable : value).node;
  const auto* reduce = node->as<Reduce>();
  if (reduce == nullptr || !is_floating(value.element())) return nullptr;
  const Size terms = element_count(select_axes(node->input(0).sizes(), reduce->axes));
  const bool is_mean = divided ? reduce->kind == Reduce::Kind::sum && terms.is_constant() &&
                                     divided->number == static_cast<double>(terms.pin())
                               : reduce->kind == Reduce::Kind::mean;
  return is_mean ? node : nullptr;
}

/// Whether `value` holds the reduction's results where they broadcast to their own rows.
bool is_aligned_with(Value value, const Node& reduction) {
  const Value result = reduction.output();
  return value.rank() <= result.rank() && element_count(value.sizes()) == element_count(result.sizes()) &&
         broadcast_shapes(value.sizes(), Sizes(result.rank(), 1)) == result.sizes();
}

/// `gain / sqrt(mean(deviation^2) + epsilon)`.
struct Scale {
  Value deviation;
  Axes axes;
  float epsilon;
  Term gain = 1.0;

  /// Whether `term` is the mean of `x` along the same axes.
  bool is_mean_of(const Term& term, Value x) const {
    const auto* value = std::get_if<Value>(&term);
    const Node* mean = value != nullptr ? match_mean(*value) : nullptr;
    return mean != nullptr && mean->input(0) == x && mean->as<Reduce>()->axes == axes && is_aligned_with(*value, *mean);
  }

  /// The `x` of a deviation `x - mean(x)`.
  std::optional<Value> uncentred() const {
    const Node& node = *deviation.node;
    const bool centres = is_binary(node, Primitive::sub) && is_mean_of(node.input(1), node.input(0));
    return centres ? std::optional(node.input(0)) : std::nullopt;
  }

  /// The deviation times the scale.
  Value normalised() const {
    const std::optional<Value> x = uncentred();
    const Value y = apply(Norm(axes, epsilon, x.has_value()), {x.value_or(deviation)});
    return gain == Term(1.0) ? y : pointwise(Primitive::mul, {y, gain});
  }
};

/// Matches `mean(deviation^2) + epsilon`.
std::optional<Scale> match_variance(const Term& term) {
  const auto* value = std::get_if<Value>(&term);
  const auto shifted = value != nullptr ? match_with_number(*value->node, Primitive::add) : std::nullopt;
  const Node* mean = shifted ? match_mean(shifted->variable) : nullptr;
  if (!shifted || mean == nullptr || !is_aligned_with(*value, *mean)) return std::nullopt;
  const Node& square = *mean->input(0).node;
  const auto power = match_with_number(square, Primitive::pow);
  const auto epsilon = static_cast<float>(shifted->number);
  if (!(power ? power->number == 2 : is_unary(square, Primitive::mul)) || !std::isfinite(epsilon) || epsilon < 0)
    return std::nullopt;
  return Scale{square.input(0), mean->as<Reduce>()->axes, epsilon};
}

std::optional<Scale> match_root(const Term& term) {
  const auto* value = std::get_if<Value>(&term);
  if (value == nullptr || !is_unary(*value->node, Primitive::sqrt)) return std::nullopt;
  return match_variance(value->node->input(0));
}

std::optional<Scale> with_gain(std::optional<Scale> scale, const Term& gain) {
  if (!scale || scale->gain != Term(1.0)) return std::nullopt;
  scale->gain = gain;
  return scale;
}

/// Matches a scale that is a quotient or a power.
std::optional<Scale> match_inverse(const Term& term) {
  if (const auto quotient = readings(term, Primitive::div); !quotient.empty())
    return with_gain(match_root(quotient[0].second), quotient[0].first);
  const auto power = readings(term, Primitive::pow);
  return !power.empty() && power[0].second == Term(-0.5) ? match_variance(power[0].first) : std::nullopt;
}

std::optional<Scale> match_scale(const Term& term) {
  for (const auto& [inverse, gain] : readings(term, Primitive::mul)) {
    if (std::optional<Scale> scale = with_gain(match_inverse(inverse), gain)) return scale;
  }
  return match_inverse(term);
}

/// `factor` times the scale, if the factor is the deviation, with or without a gain.
std::optional<Value> normalise(const Term& factor, const std::optional<Scale>& scale) {
  if (!scale) return std::nullopt;
  if (factor == Term(scale->deviation)) return scale->normalised();
  for (const auto& [deviation, gain] : readings(factor, Primitive::mul)) {
    const std::optional<Scale> scaled = with_gain(scale, gain);
    if (scaled && deviation == Term(scale->deviation)) return scaled->normalised();
  }
  return std::nullopt;
}

/// Matches `x * s + (bias - mean(x) * s)`, or the same with `-mean(x) * s + bias`.
std::optional<Value> match_multiplied_out(const Arguments& sum) {
  for (const Arguments& product : readings(sum.first, Primitive::mul)) {
    const std::optional<Scale> scale = match_scale(product.second);
    const std::optional<Value> x = scale ? scale->uncentred() : std::nullopt;
    if (!scale || !x || product.first != Term(*x)) continue;
    const auto is_scaled_mean = [&](const Term& term, bool negated) {
      return std::ranges::any_of(readings(term, Primitive::mul), [&](const Arguments& factors) {
        const auto* mean = std::get_if<Value>(&factors.first);
        if (mean == nullptr || factors.second != product.second || negated != is_unary(*mean->node, Primitive::neg))
          return false;
        return scale->is_mean_of(negated ? mean->node->input(0) : *mean, *x);
      });
    };
    for (const Primitive primitive : {Primitive::sub, Primitive::add}) {
      for (const auto& [bias, offset] : readings(sum.second, primitive)) {
        if (is_scaled_mean(offset, primitive == Primitive::add))
          return pointwise(Primitive::add, {scale->normalised(), bias});
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Patch recognise_norm(const Site& site) {
  if (!site.options.fuse) return {};
  const Term root = site.root.output();
  for (const auto& [factor, divisor] : readings(root, Primitive::div)) {
    if (const std::optional<Value> y = normalise(factor, match_root(divisor))) return site.replace_with(*y);
  }
  for (const auto& [factor, scale] : readings(root, Primitive::mul)) {
    if (const std::optional<Value> y = normalise(factor, match_scale(scale))) return site.replace_with(*y);
  }
  for (const Arguments& sum : readings(root, Primitive::add)) {
    if (const std::optional<Value> y = match_multiplied_out(sum)) return site.replace_with(*y);
  }
  return {};
}

}  // namespace inferfuse::rules
