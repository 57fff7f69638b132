#include "graph/numerics/precision.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <set>

#include "graph/numerics/quantised.h"
#include "graph/numerics/roles.h"
#include "graph/operators/channel_statistics.h"
#include "graph/operators/concat.h"
#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/operators/gather.h"
#include "graph/operators/matmul.h"
#include "graph/operators/moments.h"
#include "graph/operators/norm.h"
#include "graph/operators/pad.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/operators/product.h"
#include "graph/operators/reduce.h"
#include "graph/operators/resample.h"
#include "graph/operators/update.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rewrite.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

/// A constant beyond this, or a divisor below its inverse, may take a narrow value out of float16's range.
constexpr double modest = 1024;

/// Whether each result is one of the input's elements, or a mean of some.
bool moves_or_averages(const Node& node) {
  return node.as<View>() != nullptr || node.as<Concat>() != nullptr || node.as<Pool>() != nullptr ||
         node.as<Resample>() != nullptr || node.as<Append>() != nullptr || node.as<Update>() != nullptr;
}

/// Whether it looks up wide rows in a table of weights, which is a product in effect. The one row of a decoder's token
/// costs nothing in float32.
bool embeds_tokens(const Node& node) {
  constexpr std::int64_t least_width = 256;
  if (node.as<Gather>() == nullptr || node.as<Gather>()->axis != 0 || node.input(0).constant() == nullptr) return false;
  const Sizes& table = node.input(0).sizes();
  return table.size() == 2 && table[1] >= least_width && !element_count(node.input(1).sizes()).is(1);
}

/// Whether the result fits float16 about as well as the operands that do. Integers of 8 bits count as such if they
/// stand for a layer's results.
bool expression_fits(const Expression& expression, const std::vector<bool>& operand_fits, bool bytes_fit = false) {
  const std::vector<Step>& steps = expression.steps();
  std::vector<bool> fits;
  for (const Step& step : steps) {
    const auto [a, b, c] = step.arguments;
    using enum Primitive;
    switch (step.primitive) {
      case operand:
        fits.push_back(operand_fits[a]);
        break;
      case literal:
        fits.push_back(std::abs(step.number()) <= modest);
        break;
      case Primitive::select:
        fits.push_back(fits[b] && fits[c]);
        break;
      case mul:
        fits.push_back(fits[a] && fits[b] && a != b);
        break;
      case Primitive::div:
        fits.push_back(fits[a] && steps[b].primitive == literal && std::abs(steps[b].number()) >= 1 / modest);
        break;
      case add:
      case sub:
      case min:
      case max:
        fits.push_back(fits[a] && fits[b]);
        break;
      case Primitive::cast:
        fits.push_back(bytes_fit && is_8_bit(steps[a].type));
        break;
      case neg:
      case Primitive::abs:
        fits.push_back(fits[a]);
        break;
      default:
        fits.push_back(step.primitive == sigmoid || step.primitive == Primitive::tanh ||
                       step.primitive == Primitive::erf);
    }
  }
  return fits.back();
}

/// Whether the expression's result is 8-bit integers, less a number and times another. Narrowing would round those.
bool ends_by_dequantising(const Expression& expression) {
  const std::vector<Step>& steps = expression.steps();
  const Step* step = &steps.back();
  for (const Primitive primitive : {Primitive::mul, Primitive::sub}) {
    if (step->primitive == primitive && steps[step->arguments[1]].primitive == Primitive::literal)
      step = &steps[step->arguments[0]];
  }
  return step->primitive == Primitive::cast && is_8_bit(steps[step->arguments[0]].type);
}

/// Whether it scales a quantised product's sums by constants, and so gives what a product of floats would, and what it
/// then does keeps that range.
bool dequantises_sums(const Node& node, const std::set<Value>& fitting) {
  const auto* pointwise = node.as<Pointwise>();
  const auto is_sums = [](Value input) { return is_quantised_product(*input.node); };
  if (pointwise == nullptr || std::ranges::none_of(node.inputs(), is_sums)) return false;
  std::vector<bool> inputs_fit;
  for (const Value input : node.inputs()) {
    inputs_fit.push_back(is_sums(input) || is_8_bit(input.element()) || input.constant() != nullptr ||
                         fitting.contains(input));
  }
  const Expression& expression = pointwise->expression;
  return expression.contains(Primitive::mul) && !ends_by_dequantising(expression) &&
         expression_fits(expression, inputs_fit, true);
}

/// Whether the results of `node` fit float16, given which of its variable inputs do. Adds those that fit to the set.
void find_fitting_results(const Node& node, std::set<Value>& fitting) {
  if (const auto* fused = node.as<Fused>()) {
    std::set<Value> inner;
    for (std::size_t i = 0; i < node.inputs().size(); ++i) {
      if (fitting.contains(node.input(i))) inner.insert(fused->body->inputs()[i]);
    }
    for (const Node& member : fused->body->nodes()) {
      if (member.op()) find_fitting_results(member, inner);
      // Its epilogue scales the sums to those of the float product.
      if (multiplies_float8(member) || dequantises_sums(member, inner)) inner.insert(member.output());
    }
    for (const Value output : node.outputs()) {
      if (inner.contains(fused->body->outputs()[output.index])) fitting.insert(output);
    }
    return;
  }

  if (is_quantised_product(node)) return;
  bool fits =
      is_product(node) || embeds_tokens(node) || node.as<Norm>() != nullptr || node.as<Standardise>() != nullptr;
  const auto* pointwise = node.as<Pointwise>();
  const auto* reduce = node.as<Reduce>();
  const bool grows = reduce == nullptr || reduce->kind == Reduce::Kind::sum || reduce->kind == Reduce::Kind::product;
  // The extreme of a whole tensor takes no room, and the scale that is made of it may be too small for float16.
  const bool is_one_number = element_count(node.output().sizes()) == 1;
  if (pointwise != nullptr || moves_or_averages(node) || (!grows && !is_one_number) || node.as<Pad>() != nullptr) {
    std::vector<bool> inputs_fit;
    for (const Value input : node.inputs()) {
      if (node.as<Resample>() != nullptr && input != node.input(0)) break;
      inputs_fit.push_back(input.constant() != nullptr ? is_modest(*input.constant()) : fitting.contains(input));
    }
    fits = pointwise != nullptr ? expression_fits(pointwise->expression, inputs_fit)
                                : std::ranges::find(inputs_fit, false) == inputs_fit.end();
  }
  if (fits) fitting.insert(node.output());
}

bool is_product_operand(const Use& use) {
  const auto* fused = use.user->as<Fused>();
  if (fused == nullptr) return is_product(*use.user) && (use.slot < 2 || use.user->as<DeformConv>() == nullptr);
  return std::ranges::any_of(fused->body->inputs()[use.slot].node->uses(), is_product_operand);
}

bool is_only_product_operand(const Use& use) {
  const auto* fused = use.user->as<Fused>();
  return fused != nullptr && std::ranges::all_of(fused->body->inputs()[use.slot].node->uses(), is_product_operand);
}

/// Whether a convolution gives the value together with its statistics.
bool comes_with_statistics(Value value) {
  const auto* fused = value.node->as<Fused>();
  return fused != nullptr && value.index == 0 && fused->body->outputs().back().node->as<ChannelStatistics>() != nullptr;
}

/// Whether the use keeps its value as wide as it is.
bool keeps_wide(const Use& use, const Origins& keep_float32) {
  // A carried tensor is one of the outputs, and may be a second one too.
  const Graph& graph = use.value().graph();
  const bool is_returned =
      graph.is_output(use) && (!overwritten_input(use.value()) || std::ranges::count(graph.outputs(), use.value()) > 1);
  return is_returned || overlap(use.value().node->origins(), keep_float32) ||
         overlap(use.user->origins(), keep_float32);
}

bool is_known_to_fit(Value value, const Origins& keep_float32, int& visits_left) {
  // Moments are only taken of values that fit, so a long run of residual sums need not be followed to its start.
  if (is_short_floating(value.element()) || moments_of(value) || comes_with_statistics(value)) return true;
  const auto is_kept = [&](const Use& use) { return use.value() == value && keeps_wide(use, keep_float32); };
  if (!value.node->op() || visits_left-- <= 0 || std::ranges::any_of(value.node->uses(), is_kept)) return false;
  std::set<Value> fitting;
  find_fitting_results(*value.node, fitting);
  if (fitting.contains(value)) return true;
  for (const Value input : value.node->inputs()) {
    // A product fits whatever its operands are.
    const auto is_only_multiplied = [&](const Use& use) {
      return use.user != value.node || is_only_product_operand(use);
    };
    if (!std::ranges::all_of(input.node->uses(), is_only_multiplied) &&
        is_known_to_fit(input, keep_float32, visits_left))
      fitting.insert(input);
  }
  find_fitting_results(*value.node, fitting);
  return fitting.contains(value);
}

}  // namespace

bool is_modest(const Constant& constant) {
  const Tensor values = constant.value();
  const auto is_small = [](auto x) { return std::abs(x) <= modest; };
  return values.type() == DataType::float32 ? std::ranges::all_of(values.elements<float>(), is_small)
                                            : std::ranges::all_of(to_doubles(values), is_small);
}

bool fits_16_bits(Value value, const Origins& keep_float32) {
  int visits_left = 32;
  return is_known_to_fit(value, keep_float32, visits_left);
}

Origins narrow_readers(Value value, const StorageTypes& storage) {
  std::set<int> readers;
  std::set<Value> seen;
  for (Values pending{value}; !pending.empty();) {
    const Value read = pending.back();
    pending.pop_back();
    const auto stored = storage.find(read);
    const bool is_narrow = stored != storage.end() && stored->second != read.element();
    for (const Use& use : read.node->uses()) {
      if (use.value() != read || read.graph().is_output(use)) continue;
      const Node& user = *use.user;
      if (user.as<View>() != nullptr || user.as<Concat>() != nullptr || user.as<Append>() != nullptr ||
          user.as<Pad>() != nullptr) {
        if (seen.insert(user.output()).second) pending.push_back(user.output());
        if (user.as<Pad>() == nullptr) continue;
      }
      if (is_narrow || is_product_operand(use)) readers.insert(user.origins().begin(), user.origins().end());
    }
  }
  return {readers.begin(), readers.end()};
}

StorageTypes choose_storage_types(const Graph& graph, DataType narrow, const Origins& keep_float32) {
  // Values that stay as they are for their role, or for the sake of an output or a kept node, and those that would be
  // narrowed on their way to a product.
  std::set<Value> stays_wide = narrow != DataType::float32 ? find_coordinates(graph) : std::set<Value>{};
  std::set<Value> reaches_product;
  std::set<Value> has_other_readers;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    for (const Use& use : node.uses()) {
      if (keeps_wide(use, keep_float32)) stays_wide.insert(use.value());
      if (graph.is_output(use)) continue;
      const std::optional<Value> moved = moves_or_averages(*use.user) ? use.user->output() : overwriting_result(use);
      if (is_product_operand(use) || (moved && reaches_product.contains(*moved))) reaches_product.insert(use.value());
      if (moved && stays_wide.contains(*moved)) stays_wide.insert(use.value());
      if (moved ? has_other_readers.contains(*moved) : !is_product_operand(use)) has_other_readers.insert(use.value());
    }
  }

  StorageTypes storage;
  std::set<Value> narrowed;
  for (const Node& node : graph.nodes()) {
    if (node.op() && narrow != DataType::float32) find_fitting_results(node, narrowed);
    for (const Value value : node.outputs()) {
      // A carried tensor is narrowed only for products, which would round it anyway.
      const bool is_ours = node.op() || (is_overwritten(value) && !has_other_readers.contains(value));
      const bool fits = narrowed.erase(value) > 0;
      const bool wanted = fits || (is_ours && reaches_product.contains(value));
      const bool allowed = value.element() == DataType::float32 && !stays_wide.contains(value);
      const std::optional<Value> host = node.as<View>() != nullptr ? node.input(0) : overwritten_input(value);
      storage[value] = host ? storage.at(*host) : wanted && allowed ? narrow : value.element();
      // A view of a modest constant counts as that would.
      if (storage[value] != value.element() || (fits && node.as<View>() != nullptr)) narrowed.insert(value);
    }
  }
  return storage;
}

}  // namespace inferfuse
