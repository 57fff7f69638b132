// The QLinear operators multiply integers, where the QDQ format multiplies what they stand for. Written in that format,
// they get its fusions.
#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/softmax.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

const Node* only_user(const Node& node) { return node.uses().size() == 1 ? node.uses()[0].user : nullptr; }

const Node* first_operand(const Node& node) {
  return only_user(*node.input(0).node) != nullptr ? node.input(0).node : nullptr;
}

/// Goes from `node` by `next`, which may give null, to the first that is neither pointwise work nor a view.
const Node* past_pointwise_work(const Node* node, const Node* (*next)(const Node&)) {
  constexpr int max_steps = 48;
  for (int steps = 0; steps < max_steps && node != nullptr; ++steps) {
    node = next(*node);
    if (node != nullptr && node->as<Pointwise>() == nullptr && !is_reversible_view(*node)) return node;
  }
  return nullptr;
}

/// Whether the way leads through a softmax to another matrix product.
bool leads_through_attention(const Node& start, const Node* (*next)(const Node&)) {
  const Node* softmax = past_pointwise_work(&start, next);
  const Node* other =
      softmax != nullptr && softmax->as<Softmax>() != nullptr ? past_pointwise_work(softmax, next) : nullptr;
  return other != nullptr && other->as<MatMul>() != nullptr;
}

/// A float product's result may be stored in 16 bits. Raw sums must not be, so their scale has to join the epilogue.
bool is_only_scaled(const Node& sums) {
  const Node* user = only_user(sums);
  return user != nullptr && (match_with_number(*user, Primitive::mul) || match_with_constant(*user, Primitive::mul));
}

std::optional<Value> as_dequantised(const Centred& operand) {
  const std::optional<double> zero = operand.zero_as_number();
  if (!zero || operand.integers.constant() != nullptr) return std::nullopt;
  return Quantised{operand.integers, *zero, 1}.floats();
}

std::optional<Value> right_operand(const Site& site, const IntegerSums& sums) {
  const auto& [product, x, weights] = sums;
  const bool is_conv = product->as<Conv>() != nullptr;
  if (product->input(1).constant() == nullptr) {
    // Any other product of two activations is better left to the tensor cores' integers.
    const auto holds_weights = [](Value operand) {
      return operand.node->op() && leads_through_attention(*operand.node, first_operand);
    };
    const bool is_in_attention = !is_conv && (leads_through_attention(site.root, only_user) ||
                                              std::ranges::any_of(product->inputs(), holds_weights));
    return is_in_attention ? as_dequantised(weights) : std::nullopt;
  }
  const Value floats = weights.as(DataType::float32) * 1;
  return (is_conv || floats.rank() == 2) && as_quantised(*floats.constant()) ? std::optional(floats) : std::nullopt;
}

}  // namespace

Patch dequantise_operands(const Site& site) {
  const std::optional<ConvertedSums> converted =
      site.options.fuse && is_only_scaled(site.root) ? match_converted_sums(site) : std::nullopt;
  // The right one comes first, since it counts the left one's users.
  const std::optional<Value> right = converted ? right_operand(site, converted->sums) : std::nullopt;
  const std::optional<Value> left = converted && right ? as_dequantised(converted->sums.x) : std::nullopt;
  if (!converted || !left || !right) return {};
  return site.replace_with(
      converted->add_bias_to(left->graph().add(converted->sums.product->op(), {*left, *right})[0]));
}

}  // namespace inferfuse::rules
