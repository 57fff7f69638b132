#include "graph/numerics/roles.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "graph/numerics/magnitude.h"
#include "graph/operators/concat.h"
#include "graph/operators/cumulative.h"
#include "graph/operators/fused.h"
#include "graph/operators/gather.h"
#include "graph/operators/pad.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool_regions.h"
#include "graph/operators/product.h"
#include "graph/operators/reduce.h"
#include "graph/operators/resample.h"
#include "graph/operators/suppress.h"
#include "graph/operators/views.h"

namespace inferfuse {
namespace {

using ValueSet = std::set<Value>;

/// A product of so few terms transforms points or scales positions. The tensor cores gain little on it.
bool is_shallow(const Node& product) {
  constexpr std::int64_t most_terms = 8;
  const Sizes& right = product.input(1).sizes();
  if (product.as<DeformConv>() != nullptr) return false;
  if (product.as<ConvTranspose>() != nullptr) return right[0] <= most_terms;
  if (product.as<Conv>() == nullptr) {
    // A spline makes points from a few dozen others.
    constexpr std::int64_t most_points = 128;
    const auto is_small = [](const Size& size, std::int64_t most) { return size.is_constant() && size <= most; };
    const bool mixes_points = is_small(right.back(), 3) && product.input(1).constant() == nullptr;
    return is_small(right.rbegin()[1], mixes_points ? most_points : most_terms);
  }
  return product.as<Conv>()->groups == 1 && element_count(right) <= most_terms * right[0];
}

/// Nothing narrows such a product. A quantised convolution is one, and the integers that it gives are no indices.
bool is_float64_product(const Node& node) { return is_product(node) && node.output().element() == DataType::float64; }

bool only_moves(const Node& node) {
  return node.as<View>() != nullptr || node.as<Concat>() != nullptr || node.as<Pad>() != nullptr ||
         node.as<Gather>() != nullptr || node.as<Resample>() != nullptr;
}

bool takes_coordinate(const Step& step) {
  const bool makes_index =
      step.primitive == Primitive::cast && (step.type == DataType::int32 || step.type == DataType::int64);
  return makes_index || step.primitive == Primitive::sin || step.primitive == Primitive::cos ||
         step.primitive == Primitive::tan;
}

void add_coordinate_operands(const Node& node, ValueSet& found) {
  const std::vector<Step>& steps = node.as<Pointwise>()->expression.steps();
  std::vector<bool> is_coordinate(steps.size());
  is_coordinate.back() = found.contains(node.output());
  for (std::size_t i = steps.size(); i-- > 0;) {
    const Step& step = steps[i];
    if (step.primitive == Primitive::operand && is_coordinate[i]) found.insert(node.input(step.arguments[0]));
    if (!is_coordinate[i] && !takes_coordinate(step)) continue;
    for (int j = 0; j < arity(step.primitive); ++j) {
      const int argument = step.arguments.at(j);
      if (is_floating(steps[argument].type)) is_coordinate[argument] = true;
    }
  }
}

/// Adds to `found` what its members, and the graph's own angles, indices and boxes, are computed from.
void trace_coordinates(const Graph& graph, ValueSet& found) {
  for (const std::size_t number : graph.coordinate_outputs()) found.insert(graph.outputs().at(number));
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (const auto* fused = node.as<Fused>()) {
      ValueSet inner;
      for (const Value output : node.outputs()) {
        if (found.contains(output)) inner.insert(fused->body->outputs()[output.index]);
      }
      trace_coordinates(*fused->body, inner);
      for (std::size_t i = 0; i < node.inputs().size(); ++i) {
        if (inner.contains(fused->body->inputs()[i])) found.insert(node.input(i));
      }
    } else if (node.as<Pointwise>() != nullptr) {
      add_coordinate_operands(node, found);
    } else if (node.as<Suppress>() != nullptr) {
      found.insert(node.input(0));
    } else if (node.as<Sample>() != nullptr || node.as<PoolRegions>() != nullptr) {
      found.insert(node.input(1));
      if (found.contains(node.output())) found.insert(node.input(0));
    } else if (found.contains(node.output()) &&
               (only_moves(node) || node.as<Reduce>() != nullptr || node.as<Cumulative>() != nullptr ||
                (is_product(node) && is_shallow(node) && !is_float64_product(node)))) {
      for (const Value input : node.inputs()) {
        if (is_floating(input.element())) found.insert(input);
      }
    }
  }
}

/// The node that gives a value, looking into a Fused one.
const Node& last_step(Value value) {
  const auto* fused = value.node->as<Fused>();
  return fused != nullptr ? *fused->body->outputs()[value.index].node : *value.node;
}

/// What an operand of that node is outside of it. Nothing if the same kernel computes it.
std::optional<Value> outside(Value operand, const Node& node) {
  const auto* fused = node.as<Fused>();
  if (fused == nullptr || operand.constant() != nullptr) return operand;
  if (operand.node->op()) return std::nullopt;
  return node.input(std::ranges::find(fused->body->inputs(), operand) - fused->body->inputs().begin());
}

bool ends_with_epilogue(Value value) {
  return std::ranges::any_of(last_step(value).inputs(), [&](Value operand) { return !outside(operand, *value.node); });
}

/// Whether the value's last step adds a table with an entry for each position, such as a detector's anchors.
bool adds_grid(Value value) {
  const Node& last = last_step(value);
  if (last.as<Pointwise>() == nullptr) return false;
  const std::vector<Step>& steps = last.as<Pointwise>()->expression.steps();
  const auto is_grid = [&](int step) {
    if (steps[step].primitive != Primitive::operand) return false;
    const Value operand = last.input(steps[step].arguments[0]);
    const std::optional<Value> outer = outside(operand, *value.node);
    if (!outer || (outer->constant() == nullptr && !outer->node->follows_sizes())) return false;
    // A table along one axis is a bias if it is small, or in an epilogue.
    constexpr float largest_bias = 16;
    const auto axes = operand.rank() - std::ranges::count(operand.sizes(), 1);
    if (axes != 1 || ends_with_epilogue(value)) return axes > 1;
    return outer->constant() == nullptr || Magnitude::of(outer->constant()->value()).largest > largest_bias;
  };
  return std::ranges::any_of(steps, [&](const Step& step) {
    return (step.primitive == Primitive::add || step.primitive == Primitive::sub) &&
           (is_grid(step.arguments[0]) || is_grid(step.arguments[1]));
  });
}

bool has_product(const Node& node) {
  const auto* fused = node.as<Fused>();
  return fused != nullptr ? std::ranges::any_of(fused->body->nodes(), is_product) : is_product(node);
}

/// Offsets that are added to a grid after the network's last layer.
void add_decoded_boxes(const Graph& graph, ValueSet& found) {
  ValueSet before_a_layer;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    for (const Value value : node.outputs()) {
      if (!before_a_layer.contains(value) && adds_grid(value)) found.insert(value);
      if (!before_a_layer.contains(value) && !has_product(node)) continue;
      if (ends_with_epilogue(value)) {
        before_a_layer.insert(node.inputs().begin(), node.inputs().end());
      } else {
        for (const Value operand : last_step(value).inputs()) before_a_layer.insert(*outside(operand, node));
      }
    }
  }
}

/// How far a value has come on the way to a power spectrum. A sum of squares stays one when it is scaled or rooted.
enum class Power : std::uint8_t { none, constant, square, sum_of_squares };

Power power_of_step(const Step& step, const std::vector<Step>& steps, const std::vector<Power>& earlier) {
  using enum Power;
  if (step.primitive == Primitive::literal) return constant;
  const auto [first, second, unused] = step.arguments;
  const Power a = earlier[first];
  if (arity(step.primitive) == 1)
    return step.primitive == Primitive::sqrt || step.primitive == Primitive::cast ? a : none;
  const Power b = earlier[second];
  const bool squares = step.primitive == Primitive::pow
                           ? steps[second].primitive == Primitive::literal && steps[second].number() == 2
                           : step.primitive == Primitive::mul && first == second;
  if (squares) return std::max(a, square);
  if (step.primitive == Primitive::add && a >= square && b >= square) return sum_of_squares;
  return arity(step.primitive) == 2 && std::min(a, b) == constant ? std::max(a, b) : none;
}

ValueSet find_sums_of_squares(const Graph& graph) {
  std::map<Value, Power> powers;
  ValueSet sums;
  for (const Node& node : graph.nodes()) {
    Power power = node.output().constant() != nullptr ? Power::constant : Power::none;
    if (const auto* pointwise = node.as<Pointwise>()) {
      const std::vector<Step>& steps = pointwise->expression.steps();
      std::vector<Power> earlier;
      earlier.reserve(steps.size());
      for (const Step& step : steps) {
        earlier.push_back(step.primitive == Primitive::operand ? powers[node.input(step.arguments[0])]
                                                               : power_of_step(step, steps, earlier));
      }
      power = earlier.back();
    } else if (node.as<View>() != nullptr || node.as<Pad>() != nullptr) {
      power = powers[node.input(0)];
    } else if (node.as<Reduce>() != nullptr && powers[node.input(0)] >= Power::square) {
      // Real and imaginary parts. A longer sum is a norm's variance, or a distance.
      if (element_count(node.input(0).sizes()).is(2 * element_count(node.output().sizes())))
        power = Power::sum_of_squares;
    }
    powers[node.output()] = power;
    if (power == Power::sum_of_squares) sums.insert(node.output());
  }
  return sums;
}

/// The results of the filter banks that read a power spectrum, and of the transforms that it or a phase came from.
ValueSet find_spectra(const Graph& graph) {
  const ValueSet sums = find_sums_of_squares(graph);
  ValueSet spectra;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    const auto* pointwise = node.as<Pointwise>();
    const bool compresses = pointwise != nullptr && (pointwise->expression.contains(Primitive::log) ||
                                                     pointwise->expression.contains(Primitive::log1p));
    const bool takes_phase = pointwise != nullptr && pointwise->expression.contains(Primitive::atan);
    const bool passes_on = takes_phase || (spectra.contains(node.output()) && !is_product(node));
    for (const Value input : node.inputs()) {
      if (sums.contains(input) && is_product(node)) spectra.insert(node.output());
      if (passes_on || (sums.contains(input) && (compresses || is_product(node)))) spectra.insert(input);
    }
  }
  return spectra;
}

}  // namespace

std::set<Value> find_coordinates(const Graph& graph) {
  ValueSet found;
  trace_coordinates(graph, found);
  add_decoded_boxes(graph, found);
  return found;
}

Origins find_exact_products(const Graph& graph) {
  ValueSet coordinates;
  trace_coordinates(graph, coordinates);
  const ValueSet spectra = find_spectra(graph);
  std::set<int> origins;
  // A layer that reads what another has rounded gains nothing from float32.
  std::set<const Node*> rounded;
  for (const Node& node : graph.nodes()) {
    bool is_rounded = std::ranges::any_of(node.inputs(), [&](Value input) { return rounded.contains(input.node); });
    if (is_product(node) && !is_float64_product(node)) {
      const bool is_exact =
          spectra.contains(node.output()) || (coordinates.contains(node.output()) && (is_shallow(node) || !is_rounded));
      if (is_exact) origins.insert(node.origins().begin(), node.origins().end());
      is_rounded |= !is_exact;
    }
    if (is_rounded) rounded.insert(&node);
  }
  return {origins.begin(), origins.end()};
}

}  // namespace inferfuse
