// A quantised model widens its integers before each operator, and narrows the result again. These rules let the
// operators work on the integers.
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

using enum DataType;

/// The sums as `type`, by quantised products.
std::optional<Value> sum_quantised(const Site& site, const IntegerSums& sums, DataType type) {
  return multiply_centred(site, *sums.product, sums.x, sums.weights, type);
}

/// A product of dequantised operands, as sums of integers times a constant.
struct ScaledSums {
  IntegerSums sums;
  Value scales;
};

/// Matches the root.
std::optional<ScaledSums> match_scaled_sums(const Site& site) {
  const Value result = site.root.output();
  const bool is_conv = site.root.as<Conv>() != nullptr;
  if (!is_float_product(result) || site.root.input(1).constant() == nullptr || !(is_conv || is_inner_product(result)))
    return std::nullopt;
  const auto x = match_scaled_whole_numbers(site, site.root.input(0));
  const auto factors = x ? as_quantised(*site.root.input(1).constant()) : std::nullopt;
  if (!x || !factors) return std::nullopt;
  const Value scales = result.graph().add_constant(factors->scales);
  if (scales.shape()[is_conv ? 0 : 1] != element_count(scales.shape())) return std::nullopt;

  const auto weights = centre_constant(result.graph().add_constant(factors->integers), site.root, 1);
  if (!weights) return std::nullopt;
  return ScaledSums{{&site.root, x->centred(), *weights}, per_filter(scales, site.root) * x->scale};
}

/// The product takes the one zero point, and 16 bits hold the weights less theirs, so the sums need no corrections.
std::optional<Value> sum_bytes(const IntegerSums& sums, std::optional<Value> bias = std::nullopt) {
  const auto& [product, x, weights] = sums;
  const auto* conv = product->as<Conv>();
  const Value right = product->input(1);
  if (!is_8_bit(x.integers.element()) || right.constant() == nullptr || (conv == nullptr && right.rank() != 2))
    return std::nullopt;
  const std::int64_t depth = depth_of(*product);
  const std::int64_t terms = depth * (conv != nullptr ? tap_count(conv->window) : 1);
  // Kernels read adjacent bytes. The taps of an image's colours lie side by side, and those of a narrow group do not.
  const bool has_long_runs = depth > 4 || (conv != nullptr && conv->groups == 1 && terms > 16);
  if (!has_long_runs || terms > std::numeric_limits<std::int32_t>::max() / 255 / 255) return std::nullopt;

  if (x.zero && element_count(x.zero->sizes()) != 1) return std::nullopt;
  Values operands{x.integers, weights.zero ? weights.as(int16) : weights.integers,
                  x.zero ? reshape(*x.zero, {}) : constant(right.graph(), Tensor(float32, {}))};
  if (bias) operands.push_back(*bias);
  return conv != nullptr ? apply(Conv(conv->window, conv->groups, true), operands) : apply(MatMul(true), operands);
}

/// Whether these pointwise nodes, one after another, give back each number of the 8-bit type.
bool keeps_every_byte(const std::vector<const Node*>& work, DataType type) {
  Expression all;
  int result = all.operand(0, type);
  for (const Node* node : work) result = all.inline_expression(node->as<Pointwise>()->expression, std::array{result});
  std::vector<double> numbers(256);
  std::iota(numbers.begin(), numbers.end(), lowest_of(type));
  const Shape shape{std::ssize(numbers)};
  return to_doubles(interpret(all, std::array{make_tensor(type, shape, numbers)}, shape)) == numbers;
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
  constexpr std::size_t max_nodes = 16;
  const DataType type = site.root.output().element();
  if (!is_8_bit(type)) return {};
  std::vector<const Node*> work;
  Value x = site.root.output();
  for (; work.empty() || !is_8_bit(x.element()); x = x.node->input(0)) {
    if (work.size() == max_nodes || x.node->as<Pointwise>() == nullptr || x.node->inputs().size() != 1 ||
        !site.may_join(*x.node))
      return {};
    work.insert(work.begin(), x.node);
  }
  return x.element() == type && keeps_every_byte(work, type) ? site.replace_with(x) : Patch{};
}

Patch multiply_integers(const Site& site) {
  const std::optional<ScaledSums> scaled = match_scaled_sums(site);
  const auto sums = scaled ? sum_quantised(site, scaled->sums, float32) : std::nullopt;
  return scaled && sums ? site.replace_with(*sums * scaled->scales) : Patch{};
}

Patch multiply_bytes(const Site& site) {
  if (const std::optional<ConvertedSums> converted = match_converted_sums(site)) {
    const bool has_bias = converted->bias || converted->number != 0;
    const std::optional<Value> bias = has_bias ? converted->bias_of_filters() : std::nullopt;
    const auto sums = has_bias && !bias ? std::nullopt : sum_bytes(converted->sums, bias);
    return sums ? site.replace_with(*sums) : Patch{};
  }
  const std::optional<ScaledSums> scaled = match_scaled_sums(site);
  const auto sums = scaled ? sum_bytes(scaled->sums) : std::nullopt;
  return scaled && sums ? site.replace_with(*sums * scaled->scales) : Patch{};
}

Patch multiply_bytes_without_vnni(const Site& site) {
  const auto* conv = site.root.as<Conv>();
  const auto is_plain = [](const WindowAxis& axis) { return axis.size == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (conv != nullptr && conv->groups == 1 && conv->window.size() == 2 && std::ranges::all_of(conv->window, is_plain))
    return {};
  // Widening an image's short runs of taps costs more than the narrower products save.
  if (conv != nullptr && depth_of(site.root) <= 4 && tap_count(conv->window) <= 25) return {};
  return multiply_bytes(site);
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
