// A quantised model turns its integers into floats before each operator, and back after it. These rules let the
// operators work on the integers.
#include <algorithm>
#include <cmath>

#include "graph/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/operators/reduce.h"
#include "graph/quantised.h"
#include "graph/rules/match.h"
#include "graph/rules/rules.h"

namespace inferfuse::rules {
namespace {

using enum DataType;

/// Real numbers that are `(integers - zero) * scale`.
struct Quantised {
  Value integers;
  double zero;
  double scale;

  Value centred() const { return zero != 0 ? cast(integers, float32) - zero : cast(integers, float32); }
};

/// `value` as `x + number` or `x - number`, whichever `primitive` says. The number is 0 if it is no such thing.
WithNumber split_offset(Value value, Primitive primitive) {
  return match_with_number(*value.node, primitive).value_or(WithNumber{value, 0});
}

std::optional<Quantised> match_dequantised(const Site& site, Value value) {
  const auto scaled = value.element() == float32 ? match_with_number(*value.node, Primitive::mul) : std::nullopt;
  if (!scaled || !site.may_join(*value.node) || !std::isnormal(static_cast<float>(scaled->number))) return std::nullopt;
  const auto [widened, zero] = split_offset(scaled->variable, Primitive::sub);
  if (!is_unary(*widened.node, Primitive::cast) || !is_8_bit(widened.node->input(0).element())) return std::nullopt;
  if (zero != std::round(zero) || std::abs(zero) > 255) return std::nullopt;
  return Quantised{widened.node->input(0), zero, scaled->number};
}

/// Matches the 8 bits of `rounded + zero`, and gives those two.
std::optional<WithNumber> match_saturation(Value value) {
  if (!is_unary(*value.node, Primitive::cast) || !is_8_bit(value.element())) return std::nullopt;
  const WithNumber sum = split_offset(value.node->input(0), Primitive::add);
  return is_unary(*sum.variable.node, Primitive::round) ? std::optional(sum) : std::nullopt;
}

OperatorPtr quantised_form(const Node& product) {
  const auto* conv = product.as<Conv>();
  if (conv == nullptr) return std::make_shared<MatMul>(true);
  return std::make_shared<Conv>(conv->window, conv->groups, true);
}

bool is_padded(const Node& product) {
  const auto pads = [](const WindowAxis& axis) { return axis.pad_before + axis.pad_after > 0; };
  return product.as<Conv>() != nullptr && std::ranges::any_of(product.as<Conv>()->window, pads);
}

}  // namespace

Patch drop_zero_point(const Site& site) {
  const auto x = site.options.has_kernel ? match_dequantised(site, site.root.output()) : std::nullopt;
  if (!x || x->zero != (x->integers.element() == int8 ? -128 : 128)) return {};
  const auto saturated = site.can_absorb(x->integers) ? match_saturation(x->integers) : std::nullopt;
  if (!saturated || saturated->number != x->zero) return {};
  return site.replace_with(cast(cast(saturated->variable, x->zero < 0 ? uint8 : int8), float32) * x->scale);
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
  if (pool == nullptr || pool->kind != Pool::Kind::max || !site.options.has_kernel) return {};
  // A window that sees only padding gives minus infinity, which no integer stands for.
  const auto sees_input = [](const WindowAxis& axis) {
    return axis.dilation == 1 && std::max(axis.pad_before, axis.pad_after) < axis.size;
  };
  auto x = match_dequantised(site, site.root.input(0));
  if (!x || x->scale < 0 || !std::ranges::all_of(pool->window, sees_input)) return {};
  x->integers = apply(*pool, {x->integers});
  return site.replace_with(x->centred() * x->scale);
}

Patch multiply_integers(const Site& site) {
  const Value result = site.root.output();
  const bool is_conv = site.root.as<Conv>() != nullptr;
  if (!site.options.has_kernel || !is_product(result) || site.root.input(1).constant() == nullptr ||
      !(is_conv || is_inner_product(result)))
    return {};
  const auto x = match_dequantised(site, site.root.input(0));
  const auto weights = x ? as_quantised(*site.root.input(1).constant()) : std::nullopt;
  if (!x || !weights) return {};
  const Shape& scale_shape = weights->scales.type().shape;
  const std::int64_t filter_axis = is_conv ? 0 : 1;
  if (scale_shape[filter_axis] != element_count(scale_shape)) return {};

  Graph& graph = result.graph();
  const Value integers = graph.add_constant(weights->integers);
  const auto per_filter = [&](Value values) {
    Shape shape(is_conv ? result.rank() - 1 : 1, 1);
    shape[0] = element_count(values.shape());
    return reshape(values, shape);
  };
  const auto supported = [&](Value left, DataType right) -> std::optional<Value> {
    const Values operands{left, cast(integers, right)};
    Graph trial;
    trial.set_outputs(trial.add(quantised_form(site.root),
                                {trial.add_input(left.type()), trial.add_constant(*operands[1].constant())}));
    return site.has_kernel(trial) ? std::optional(graph.add(quantised_form(site.root), operands)[0]) : std::nullopt;
  };
  // Padding is zeros, not zero points. Centred integers are exact in float16, which serves where 8 bits cannot.
  std::optional<Value> sums =
      weights->fit_int8 && (x->zero == 0 || !is_padded(site.root)) ? supported(x->integers, int8) : std::nullopt;
  if (sums && x->zero != 0) {
    Axes depth = all_axes(integers.rank());
    std::erase(depth, filter_axis);
    sums = *sums - per_filter(apply(Reduce(Reduce::Kind::sum, depth), {integers})) * x->zero;
  }
  if (!sums) sums = supported(cast(x->centred(), float16), float16);
  return sums ? site.replace_with(*sums * (per_filter(graph.add_constant(weights->scales)) * x->scale)) : Patch{};
}

}  // namespace inferfuse::rules
