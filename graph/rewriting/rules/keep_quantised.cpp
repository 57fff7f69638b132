// A quantised model widens its integers before each operator, and narrows the result again. These rules let the
// operators work on the integers.
#include <algorithm>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/pool.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

using enum DataType;

/// Real numbers that are `(integers - zero) * scale`.
struct Quantised {
  Value integers;
  double zero;
  double scale;

  Centred centred() const { return Centred::with_number(integers, zero); }
};

std::optional<Quantised> match_dequantised(const Site& site, Value value) {
  const auto scaled = value.element() == float32 ? match_with_number(*value.node, Primitive::mul) : std::nullopt;
  if (!scaled || !site.may_join(*value.node) || !std::isnormal(static_cast<float>(scaled->number))) return std::nullopt;
  const auto [widened, zero] = split_offset(scaled->variable, Primitive::sub);
  const std::optional<Value> integers = match_widened(widened);
  if (!integers || !holds(integers->element(), zero)) return std::nullopt;
  return Quantised{*integers, zero, scaled->number};
}

/// Matches the 8 bits of `rounded + zero`, and gives those two.
std::optional<WithNumber> match_saturation(Value value) {
  if (!is_unary(*value.node, Primitive::cast) || !is_8_bit(value.element())) return std::nullopt;
  const WithNumber sum = split_offset(value.node->input(0), Primitive::add);
  return is_unary(*sum.variable.node, Primitive::round) ? std::optional(sum) : std::nullopt;
}

/// The sums as `type`, by quantised products.
std::optional<Value> sum_quantised(const Site& site, const IntegerSums& sums, DataType type) {
  return multiply_centred(site, *sums.product, sums.x, sums.weights, type);
}

}  // namespace

Patch drop_zero_point(const Site& site) {
  const auto saturated = match_saturation(site.root.output());
  const bool is_signed = site.root.output().element() == int8;
  if (!saturated || saturated->number != (is_signed ? -128 : 128)) return {};
  const Value integers = cast(saturated->variable, is_signed ? uint8 : int8);
  Patch patch;
  for (const Use& widening : site.root.uses()) {
    if (!is_unary(*widening.user, Primitive::cast) || !is_wide(widening.user->output().element())) return {};
    for (const Use& use : widening.user->uses()) {
      const auto centred = match_with_number(*use.user, Primitive::sub);
      if (!centred || centred->number != saturated->number || !site.may_join(*use.user)) return {};
      patch.emplace_back(use.user->output(), cast(integers, use.value().element()));
    }
  }
  return patch;
}

Patch drop_requantisation(const Site& site) {
  const auto saturated = match_saturation(site.root.output());
  const auto divided =
      saturated ? match_with_number(*saturated->variable.node->input(0).node, Primitive::div) : std::nullopt;
  const auto x = divided ? match_dequantised(site, divided->variable) : std::nullopt;
  if (!saturated || !divided || !x || x->scale != divided->number || x->zero != saturated->number) return {};
  return x->integers.sized_type() == site.root.output().sized_type() ? site.replace_with(x->integers) : Patch{};
}

Patch pool_integers(const Site& site) {
  const auto* pool = site.root.as<Pool>();
  if (pool == nullptr || pool->kind != Pool::Kind::max) return {};
  // A window that sees only padding gives minus infinity, which no integer stands for.
  const auto sees_input = [](const WindowAxis& axis) {
    return axis.dilation == 1 && std::max(axis.pad_before, axis.pad_after) < axis.size;
  };
  auto x = match_dequantised(site, site.root.input(0));
  if (!x || x->scale < 0 || !std::ranges::all_of(pool->window, sees_input)) return {};
  x->integers = apply(*pool, {x->integers});
  return site.replace_with(x->centred().as(float32) * x->scale);
}

Patch multiply_integers(const Site& site) {
  const Value result = site.root.output();
  const bool is_conv = site.root.as<Conv>() != nullptr;
  if (!is_float_product(result) || site.root.input(1).constant() == nullptr || !(is_conv || is_inner_product(result)))
    return {};
  const auto x = match_dequantised(site, site.root.input(0));
  const auto factors = x ? as_quantised(*site.root.input(1).constant()) : std::nullopt;
  if (!x || !factors) return {};
  const Value scales = result.graph().add_constant(factors->scales);
  if (scales.shape()[is_conv ? 0 : 1] != element_count(scales.shape())) return {};

  const auto weights = centre_constant(result.graph().add_constant(factors->integers), site.root, 1);
  const auto sums = weights ? multiply_centred(site, site.root, x->centred(), *weights, float32) : std::nullopt;
  return sums ? site.replace_with(*sums * (per_filter(scales, site.root) * x->scale)) : Patch{};
}

Patch sum_integers_as_floats(const Site& site) {
  const std::optional<ConvertedSums> converted = match_converted_sums(site);
  const auto sums = converted ? sum_quantised(site, converted->sums, float32) : std::nullopt;
  return converted && sums ? site.replace_with(converted->add_bias_to(*sums)) : Patch{};
}

Patch sum_integers_exactly(const Site& site) {
  const std::optional<IntegerSums> matched = match_integer_sums(site, site.root.output());
  const auto sums = matched ? sum_quantised(site, *matched, int32) : std::nullopt;
  return sums ? site.replace_with(*sums) : Patch{};
}

}  // namespace inferfuse::rules
