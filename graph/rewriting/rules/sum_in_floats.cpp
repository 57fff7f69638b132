// For a back end without kernels for integers: their products in float32, in parts so short that no sum is rounded.
#include <algorithm>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/operators/reduce.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

using enum DataType;

/// Integers in float32, with a bound on their magnitude.
struct Bounded {
  Value floats;
  double bound;
};

double largest(Value constant) { return std::ranges::max(to_doubles(constant.constant()->value())); }

Bounded as_floats(const Centred& x, Value operand) {
  constexpr double widest = 255;
  if (operand.constant() != nullptr) return {cast(operand, float32), widest};
  if (x.zero && x.zero->constant() == nullptr) return {x.as(float32), widest};
  const double low = x.integers.element() == int8 ? -128 : 0;
  double bound = 0;
  for (const double zero : x.zero ? to_doubles(x.zero->constant()->value()) : std::vector{0.0})
    bound = std::max({bound, zero - low, low + widest - zero});
  return {x.as(float32), bound};
}

/// Halves the depth until no sum, in whatever order it is taken, can leave the exact range. None if that fails.
std::vector<Bounded> bounded_products(const Node& product, const Bounded& x, const Bounded& weights) {
  const Axes summed = summed_axes(product, 1);
  const Shape terms = select_axes(weights.floats.sizes(), summed).pin();
  const double total = weights.floats.constant() != nullptr
                           ? largest(apply(Reduce(Reduce::Kind::sum, summed), {abs(weights.floats)}))
                           : weights.bound * static_cast<double>(element_count(terms));
  if (const double bound = x.bound * total; bound < exact_in_float32) {
    // Rounding changes no value, but keeps other rules from folding a scale into the weights.
    const Value sums = x.floats.graph().add(product.op(), {x.floats, weights.floats}).at(0);
    return {{pointwise(Primitive::round, {sums}), bound}};
  }

  constexpr std::int64_t min_depth = 16;
  const std::int64_t depth = terms.front();
  if (depth < min_depth) return {};
  std::vector<Bounded> parts;
  for (const auto& [start, size] : {std::pair{std::int64_t{0}, depth / 2}, std::pair{depth / 2, depth - depth / 2}}) {
    const Values operands = slice_depth(product, x.floats, weights.floats, start, size);
    const std::vector<Bounded> half = bounded_products(product, {operands[0], x.bound}, {operands[1], weights.bound});
    if (half.empty()) return {};
    parts.insert(parts.end(), half.begin(), half.end());
  }
  return parts;
}

std::vector<Bounded> parts_of(const IntegerSums& sums) {
  const Node& product = *sums.product;
  if (element_count(product.input(0).sizes()) == 0 || element_count(product.input(1).sizes()) == 0) return {};
  return bounded_products(product, as_floats(sums.x, product.input(0)), as_floats(sums.weights, product.input(1)));
}

/// float32(sums + bias), wrapped as int32 is and rounded once. What float32 drops of the bias is small, so the sums
/// take it in exactly.
std::optional<Value> add_any_bias(const Bounded& sums, Value bias) {
  constexpr double most_dropped = 128;
  if (sums.bound + most_dropped > exact_in_float32) return std::nullopt;
  const auto plus = [&](Value addend) {
    const Value kept = cast(addend, float32);
    return sums.floats + cast(addend - cast(kept, float64), float32) + kept;
  };
  // The total can only pass the end of the range that lies on the bias's side.
  const Value wide = cast(bias, float64);
  const Value side = 1 - 2 * cast(less(wide, 0), float64);
  const Value room = side * (side * 0x1p31 - 0.5 - wide) - 0.5;
  const Value wraps = less(cast(room, float32), sums.floats * cast(side, float32));
  return where(wraps, plus(wide - side * 0x1p32), plus(wide));
}

}  // namespace

Patch skip_integer_sums(const Site& site) {
  const std::optional<ConvertedSums> converted = match_converted_sums(site);
  if (!converted || element_count(site.root.output().sizes()) == 0) return {};
  // One addition rounds as the conversion does. A second would round again.
  const std::vector<Bounded> parts = parts_of(converted->sums);
  if (parts.empty() || parts.size() > 2) return {};
  if (converted->bias && converted->bias->constant() == nullptr) {
    if (parts.size() > 1 || !converted->bias_of_filters()) return {};
    const std::optional<Value> total = add_any_bias(parts[0], *converted->bias);
    return total ? site.replace_with(*total) : Patch{};
  }
  const double bias = converted->bias ? largest(abs(cast(*converted->bias, float64))) : std::abs(converted->number);
  if (parts.back().bound + bias > exact_in_float32) return {};
  const Value last = converted->add_bias_to(parts.back().floats);
  return site.replace_with(parts.size() == 1 ? last : parts[0].floats + last);
}

Patch sum_in_parts(const Site& site) {
  const std::optional<IntegerSums> sums = match_integer_sums(site, site.root.output());
  const std::vector<Bounded> parts = sums ? parts_of(*sums) : std::vector<Bounded>{};
  if (parts.empty()) return {};
  Value total = cast(parts[0].floats, int32);
  for (const Bounded& part : std::span(parts).subspan(1)) total = total + cast(part.floats, int32);
  return site.replace_with(total);
}

}  // namespace inferfuse::rules
