// A quantised model widens its integers before each operator, and narrows the result again. These rules let the
// operators work on the integers.
#include <algorithm>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pool.h"
#include "graph/rewriting/rules/integer_product.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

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

/// `value` as `x + number` or `x - number`, whichever `primitive` says. The number is 0 if it is no such thing.
WithNumber split_offset(Value value, Primitive primitive) {
  return match_with_number(*value.node, primitive).value_or(WithNumber{value, 0});
}

/// Whether the type holds every difference of two 8-bit integers.
bool is_wide(DataType type) { return type == int32 || type == float32 || type == float64; }

/// Whether the 8-bit `type` holds the number.
bool holds(DataType type, double number) {
  return number == std::round(number) && number >= (type == int8 ? -128 : 0) && number <= (type == int8 ? 127 : 255);
}

/// The 8-bit integers that `value` is a conversion of.
std::optional<Value> match_widened(Value value) {
  if (!is_wide(value.element()) || !is_unary(*value.node, Primitive::cast)) return std::nullopt;
  return is_8_bit(value.node->input(0).element()) ? std::optional(value.node->input(0)) : std::nullopt;
}

/// The numbers in the 8-bit `type`, if they come from it or are constants that it holds.
std::optional<Value> narrow_to(DataType type, Value value) {
  if (value.constant() == nullptr) {
    const std::optional<Value> integers = match_widened(value);
    return integers && integers->element() == type ? integers : std::nullopt;
  }
  const auto is_held = [&](double x) { return holds(type, x); };
  return std::ranges::all_of(to_doubles(value.constant()->value()), is_held) ? std::optional(cast(value, type))
                                                                             : std::nullopt;
}

std::optional<Quantised> match_dequantised(const Site& site, Value value) {
  const auto scaled = value.element() == float32 ? match_with_number(*value.node, Primitive::mul) : std::nullopt;
  if (!scaled || !site.may_join(*value.node) || !std::isnormal(static_cast<float>(scaled->number))) return std::nullopt;
  const auto [widened, zero] = split_offset(scaled->variable, Primitive::sub);
  const std::optional<Value> integers = match_widened(widened);
  if (!integers || !holds(integers->element(), zero)) return std::nullopt;
  return Quantised{*integers, zero, scaled->number};
}

/// Matches an operand of ONNX's integer operators: 8 bits, less a zero point of their type.
std::optional<Centred> match_centred(const Node& product, int side) {
  const Value operand = product.input(side);
  if (operand.constant() != nullptr) return centre_constant(operand, product, side);
  const bool is_difference = is_binary(*operand.node, Primitive::sub);
  for (const DataType type : {int8, uint8}) {
    if (is_difference) {
      const std::optional<Value> zero = narrow_to(type, operand.node->input(1));
      const std::optional<Value> integers = zero ? narrow_to(type, operand.node->input(0)) : std::nullopt;
      if (zero && integers && integers->shape() == operand.shape()) return Centred{*integers, cast(*zero, float32)};
    } else if (const auto [widened, zero] = split_offset(operand, Primitive::sub); holds(type, zero)) {
      if (const std::optional<Value> integers = narrow_to(type, widened)) return Centred::with_number(*integers, zero);
    }
  }
  return std::nullopt;
}

/// Matches the 8 bits of `rounded + zero`, and gives those two.
std::optional<WithNumber> match_saturation(Value value) {
  if (!is_unary(*value.node, Primitive::cast) || !is_8_bit(value.element())) return std::nullopt;
  const WithNumber sum = split_offset(value.node->input(0), Primitive::add);
  return is_unary(*sum.variable.node, Primitive::round) ? std::optional(sum) : std::nullopt;
}

/// The product that gives the int32 `sums`. A Conv takes only floats, so it gives them in float64.
const Node* match_integer_product(const Site& site, Value sums) {
  if (sums.element() != int32) return nullptr;
  if (sums.node->as<MatMul>() != nullptr) return sums.node;
  if (!is_unary(*sums.node, Primitive::cast)) return nullptr;
  const Value exact = sums.node->input(0);
  return exact.element() == float64 && site.absorb<Conv>(exact) != nullptr ? exact.node : nullptr;
}

/// The int32 `sums` as `type`, by quantised products.
std::optional<Value> sum_quantised(const Site& site, Value sums, DataType type) {
  const Node* product = match_integer_product(site, sums);
  const auto x = product != nullptr ? match_centred(*product, 0) : std::nullopt;
  const auto weights = x ? match_centred(*product, 1) : std::nullopt;
  return x && weights ? multiply_centred(site, *product, *x, *weights, type) : std::nullopt;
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
  return x->integers.type() == site.root.output().type() ? site.replace_with(x->integers) : Patch{};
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
  if (!is_unary(site.root, Primitive::cast) || site.root.output().element() != float32) return {};
  const Value total = site.root.input(0);
  if (total.element() != int32 || !site.can_absorb(total)) return {};
  const bool has_bias = is_binary(*total.node, Primitive::add);
  const auto [unbiased, number] = has_bias ? WithNumber{total.node->input(0), 0} : split_offset(total, Primitive::add);
  const auto sums = site.can_absorb(unbiased) ? sum_quantised(site, unbiased, float32) : std::nullopt;
  if (!sums) return {};
  return site.replace_with(has_bias      ? *sums + cast(total.node->input(1), float32)
                           : number != 0 ? *sums + number
                                         : *sums);
}

Patch sum_integers_exactly(const Site& site) {
  const std::optional<Value> sums = sum_quantised(site, site.root.output(), int32);
  return sums ? site.replace_with(*sums) : Patch{};
}

}  // namespace inferfuse::rules
