// A model in fp8 rounds each product's operands to 8-bit floats, and scales them back. The product can take their
// codes instead.
#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/expressions/float8.h"
#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/matmul.h"
#include "graph/rewriting/rules/integer_product.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// With fewer, the launch costs more than the product.
constexpr std::int64_t least_rows = 128;
constexpr std::array float8_formats{Float8::e4m3, Float8::e5m2};

Value float8_codes(Value x, Float8 format) { return pointwise(code_primitive(format), {x}); }

std::optional<Float8> format_rounded_to(const Node& node) {
  const auto* rounding = node.as<Pointwise>();
  const auto* found = std::ranges::find_if(float8_formats, [&](Float8 format) {
    return rounding != nullptr &&
           rounding->expression.steps() == rounding_to(grid_of(format), DataType::float32, true).steps();
  });
  return found != float8_formats.end() ? std::optional(*found) : std::nullopt;
}

std::optional<Float8> format_that_holds(const Constant& weights) {
  const Tensor value = weights.value();
  const auto* found = std::ranges::find_if(float8_formats, [&](Float8 format) {
    const FloatGrid grid = grid_of(format);
    const auto per_least_step = static_cast<float>(std::ldexp(1, grid.mantissa_bits - grid.least_exponent));
    const std::uint32_t lost_bits = (1U << (23 - grid.mantissa_bits)) - 1;
    return std::ranges::all_of(value.elements<float>(), [&](float x) {
      return std::abs(x) <= grid.highest && (std::bit_cast<std::uint32_t>(x) & lost_bits) == 0 &&
             x * per_least_step == static_cast<float>(static_cast<std::int64_t>(x * per_least_step));
    });
  });
  return found != float8_formats.end() ? std::optional(*found) : std::nullopt;
}

/// What is rounded, with a multiplication in place of the division by its scale. A factor for each column takes that
/// in, so that layers differ only in their constants, and share a kernel.
Value without_division(Value steps) {
  const WithNumber sum = split_offset(steps, Primitive::add);
  const auto divided = sum.number == 0 ? match_with_number(*sum.variable.node, Primitive::div) : std::nullopt;
  if (!divided || !std::isnormal(static_cast<float>(1 / divided->number))) return steps;
  const Value x = divided->variable;
  const auto smoothed = match_with_constant(*x.node, Primitive::mul);
  if (!smoothed || smoothed->constant.rank() != 1) return x * (1 / divided->number);
  const Value factors = smoothed->constant / divided->number;
  const auto is_normal = [](double factor) { return std::isnormal(static_cast<float>(factor)); };
  return std::ranges::all_of(to_doubles(factors.constant()->value()), is_normal) ? smoothed->variable * factors : steps;
}

}  // namespace

Patch multiply_float8(const Site& site) {
  const Value result = site.root.output();
  if (!site.options.fuse || !is_inner_product(result) || result.element() != DataType::float32) return {};
  const auto scaled = match_with_number(*site.root.input(0).node, Primitive::mul);
  if (!scaled) return {};
  const auto [rounded, zero] = split_offset(scaled->variable, Primitive::sub);
  const std::optional<Float8> left = zero == 0 ? format_rounded_to(*rounded.node) : std::nullopt;
  const Constant* weights = site.root.input(1).constant();
  const auto factors = left && weights != nullptr ? as_quantised(*weights) : std::nullopt;
  if (!left || !factors || factors->scales.type().shape[0] != 1) return {};
  const std::optional<Float8> right = format_that_holds(factors->integers);
  if (!right || element_count(result.sizes()) < least_rows * result.sizes().back()) return {};

  Graph& graph = result.graph();
  const Value sums = apply(MatMul(*left, *right), {float8_codes(without_division(rounded.node->input(0)), *left),
                                                   float8_codes(graph.add_constant(factors->integers), *right)});
  if (!has_kernel_for(site, *sums.node)) return {};
  return site.replace_with(sums * (per_filter(graph.add_constant(factors->scales), site.root) * scaled->number));
}

}  // namespace inferfuse::rules
