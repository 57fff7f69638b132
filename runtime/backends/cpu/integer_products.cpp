#include "runtime/backends/cpu/integer_products.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/product.h"
#include "graph/operators/reduce.h"
#include "graph/tensors/element.h"

namespace inferfuse::cpu {
namespace {

/// float32 holds every integer up to this.
constexpr double exact_limit = 0x1p24;
/// From a conversion to float32 back through a bias, a product and a zero point to the 8-bit values.
constexpr int max_nodes_back = 6;

/// Integers from `low` to `high`, held exactly as float32.
struct Whole {
  Value floats;
  double low;
  double high;

  double magnitude() const { return std::max(-low, high); }
};

/// A value as the sum of these; none if it cannot be put so.
using Parts = std::vector<Whole>;

bool is_wide(DataType type) { return type == DataType::int32 || type == DataType::float64; }

Parts constant_parts(Value value) {
  const std::vector<double> numbers = to_doubles(value.constant()->value());
  const auto is_exact = [](double x) { return std::abs(x) <= exact_limit && x == static_cast<std::int32_t>(x); };
  if (numbers.empty() || !std::ranges::all_of(numbers, is_exact)) return {};
  const auto [low, high] = std::ranges::minmax(numbers);
  return {{cast(value, DataType::float32), low, high}};
}

/// Halves the depth until no sum, in whatever order it is taken, can leave the exact range.
Parts multiply(const Node& product, const Whole& x, const Whole& weights) {
  const auto* conv = product.as<Conv>();
  const std::int64_t x_axis = conv != nullptr ? 1 : x.floats.rank() - 1;
  const std::int64_t axis = conv != nullptr ? 1 : weights.floats.rank() - 2;
  Axes summed = all_axes(conv != nullptr ? weights.floats.rank() : axis + 1);
  summed.erase(summed.begin(), summed.begin() + axis);

  double total = weights.magnitude() * static_cast<double>(element_count(select_axes(weights.floats.shape(), summed)));
  if (x.magnitude() * total > exact_limit && weights.floats.constant() != nullptr) {
    const Value totals = apply(Reduce(Reduce::Kind::sum, summed), {abs(weights.floats)});
    total = std::ranges::max(to_doubles(totals.constant()->value()));
  }
  if (const double bound = x.magnitude() * total; bound < exact_limit) {
    // Rounding changes no value, but keeps other rules from folding a scale into the weights.
    const Value sums = x.floats.graph().add(product.op(), {x.floats, weights.floats}).at(0);
    return {{pointwise(Primitive::round, {sums}), -bound, bound}};
  }

  constexpr std::int64_t min_depth = 16;
  const std::int64_t depth = weights.floats.shape()[axis];
  if (depth < min_depth || (conv != nullptr && conv->groups > 1)) return {};
  Parts parts;
  for (const auto& [start, size] : {std::pair{std::int64_t{0}, depth / 2}, std::pair{depth / 2, depth - depth / 2}}) {
    const Parts half = multiply(product, {slice(x.floats, x_axis, start, size), x.low, x.high},
                                {slice(weights.floats, axis, start, size), weights.low, weights.high});
    if (half.empty()) return {};
    parts.insert(parts.end(), half.begin(), half.end());
  }
  return parts;
}

Parts parts_of(const Site& site, Value value, int nodes_back);

Parts step_parts(const Site& site, const Node& node, int number, int nodes_back) {
  const Step& step = node.as<Pointwise>()->expression.steps()[number];
  if (step.primitive == Primitive::operand) return parts_of(site, node.input(step.arguments[0]), nodes_back);
  if (!is_wide(step.type)) return {};
  if (step.primitive == Primitive::literal)
    return constant_parts(constant(node.output().graph(), make_tensor(DataType::float64, {}, {step.number()})));
  if (step.primitive == Primitive::cast) return step_parts(site, node, step.arguments[0], nodes_back);
  if (step.primitive != Primitive::add && step.primitive != Primitive::sub) return {};

  Parts parts = step_parts(site, node, step.arguments[0], nodes_back);
  const Parts others = parts.empty() ? Parts{} : step_parts(site, node, step.arguments[1], nodes_back);
  if (others.size() != 1) return {};
  Whole& a = parts.back();
  const Whole& b = others[0];
  a = step.primitive == Primitive::add ? Whole{a.floats + b.floats, a.low + b.low, a.high + b.high}
                                       : Whole{a.floats - b.floats, a.low - b.high, a.high - b.low};
  return a.magnitude() <= exact_limit ? parts : Parts{};
}

Parts parts_of(const Site& site, Value value, int nodes_back) {
  if (value.constant() != nullptr) return constant_parts(value);
  if (value.element() == DataType::uint8) return {{cast(value, DataType::float32), 0, 255}};
  if (value.element() == DataType::int8) return {{cast(value, DataType::float32), -128, 127}};
  const Node& node = *value.node;
  if (!is_wide(value.element()) || nodes_back == 0 || (&node != &site.root && !site.can_absorb(value))) return {};
  if (const auto* op = node.as<Pointwise>())
    return step_parts(site, node, static_cast<int>(op->expression.steps().size()) - 1, nodes_back - 1);
  if (!is_product(node) || element_count(node.input(0).shape()) == 0) return {};
  const Parts x = parts_of(site, node.input(0), nodes_back - 1);
  const Parts weights = x.size() == 1 ? parts_of(site, node.input(1), nodes_back - 1) : Parts{};
  return weights.size() == 1 ? multiply(node, x[0], weights[0]) : Parts{};
}

/// Sums that are converted to float32 need never be integers. One addition rounds as that conversion does.
Patch skip_integer_sums(const Site& site) {
  const auto* op = site.root.as<Pointwise>();
  if (op == nullptr || op->expression.steps().size() != 2 || !op->expression.contains(Primitive::cast)) return {};
  if (site.root.output().element() != DataType::float32 || site.root.input(0).element() != DataType::int32) return {};
  const Parts parts = parts_of(site, site.root.input(0), max_nodes_back);
  if (parts.empty() || parts.size() > 2) return {};
  return site.replace_with(parts.size() == 1 ? parts[0].floats : parts[0].floats + parts[1].floats);
}

Patch sum_in_parts(const Site& site) {
  const Value result = site.root.output();
  const Parts parts = is_product(site.root) ? parts_of(site, result, max_nodes_back) : Parts{};
  if (parts.empty()) return {};
  Value sum = cast(parts[0].floats, result.element());
  for (const Whole& part : std::span(parts).subspan(1)) sum = sum + cast(part.floats, result.element());
  return site.replace_with(sum);
}

}  // namespace

bool compute_integer_products_in_floats(Graph& graph, const RewriteOptions& options) {
  const auto is_candidate = [](const Node& node) { return is_product(node) && is_wide(node.output().element()); };
  const auto candidates = std::ranges::count_if(graph.nodes(), is_candidate);
  if (candidates == 0) return false;
  for (const Rule& rule : {Rule{"skip-integer-sums", skip_integer_sums}, Rule{"sum-in-parts", sum_in_parts}}) {
    rewrite(graph, {&rule, 1}, options);
    if (options.after_pass) options.after_pass("integers", graph);
  }
  return std::ranges::count_if(graph.nodes(), is_candidate) < candidates;
}

}  // namespace inferfuse::cpu
