// The QLinear operators multiply integers, where the QDQ format multiplies what they stand for. Written in that format,
// they get its fusions.
#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/softmax.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Whether a softmax lies a few steps of pointwise work or views away, going by `next`, which may give null.
bool meets_softmax(const Node* node, const Node* (*next)(const Node&)) {
  constexpr int max_steps = 48;
  for (int steps = 0; steps < max_steps && node != nullptr; ++steps) {
    if (node->as<Pointwise>() == nullptr && !is_reversible_view(*node)) return node->as<Softmax>() != nullptr;
    node = next(*node);
  }
  return false;
}

/// Any other product of two activations is better left to the tensor cores' integers.
bool is_in_attention(const Node& sums, Value left) {
  return meets_softmax(&sums, [](const Node& node) -> const Node* { return node.uses()[0].user; }) ||
         meets_softmax(left.node, [](const Node& node) -> const Node* { return node.input(0).node; });
}

std::optional<Value> as_dequantised(const Centred& operand) {
  const std::optional<double> zero = operand.zero_as_number();
  if (!zero || operand.integers.constant() != nullptr) return std::nullopt;
  return Quantised{operand.integers, *zero, 1}.floats();
}

std::optional<Value> right_operand(const Site& site, const IntegerSums& sums) {
  const auto& [product, x, weights] = sums;
  const bool is_conv = product->as<Conv>() != nullptr;
  if (product->input(1).constant() == nullptr)
    return !is_conv && is_in_attention(site.root, x.integers) ? as_dequantised(weights) : std::nullopt;
  return is_conv || weights.integers.rank() == 2 ? std::optional(weights.as(DataType::float32) * 1) : std::nullopt;
}

}  // namespace

Patch dequantise_operands(const Site& site) {
  const std::optional<ConvertedSums> converted = site.options.fuse ? match_converted_sums(site) : std::nullopt;
  const std::optional<Value> left = converted ? as_dequantised(converted->sums.x) : std::nullopt;
  const std::optional<Value> right = converted && left ? right_operand(site, converted->sums) : std::nullopt;
  if (!converted || !left || !right) return {};
  return site.replace_with(
      converted->add_bias_to(left->graph().add(converted->sums.product->op(), {*left, *right})[0]));
}

}  // namespace inferfuse::rules
