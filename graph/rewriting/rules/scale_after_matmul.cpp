#include <ranges>

#include "graph/ir/build.h"
#include "graph/operators/matmul.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Whether the value is the product of two that vary, as in GELU.
bool is_gated(Value value) {
  return is_binary(*value.node, Primitive::mul) && !match_with_constant(*value.node, Primitive::mul);
}

/// A large or tiny factor may be what keeps the operand within float16's range.
bool is_harmless(double factor) { return factor >= 1.0 / 16 && factor <= 1; }

/// Takes a number out of either operand, if `may_move` allows it for that operand and that number.
template <class Predicate>
Patch move_scale(const Site& site, const Predicate& may_move) {
  if (site.root.as<MatMul>() == nullptr || !is_float_product(site.root.output())) return {};
  Graph& graph = site.root.output().graph();
  for (const int side : {0, 1}) {
    std::vector<OperatorPtr> views;
    Value operand = site.root.input(side);
    for (; site.absorb<View>(operand) != nullptr; operand = operand.node->input(0)) views.push_back(operand.node->op());
    if (!site.can_absorb(operand)) continue;
    const auto multiplied = match_with_number(*operand.node, Primitive::mul);
    const auto divided = match_with_number(*operand.node, Primitive::div);
    const double factor = multiplied ? multiplied->number : divided ? 1 / divided->number : 0;
    if (factor == 0 || !may_move(operand, factor)) continue;

    Values inputs = site.root.inputs();
    inputs[side] = operand.node->input(0);
    for (const OperatorPtr& view : views | std::views::reverse) inputs[side] = graph.add(view, {inputs[side]})[0];
    return site.replace_with(graph.add(site.root.op(), inputs)[0] * factor);
  }
  return {};
}

}  // namespace

Patch scale_after_matmul(const Site& site) {
  return move_scale(site, [](Value /*operand*/, double factor) { return is_harmless(factor); });
}

Patch ungated_scale_after_matmul(const Site& site) {
  return move_scale(site, [](Value x, double factor) { return is_harmless(factor) && !is_gated(x.node->input(0)); });
}

Patch dequantise_after_matmul(const Site& site) {
  // Whole numbers are exact in 16 bits, where the dequantised ones would be rounded.
  if (std::ranges::any_of(site.root.inputs(), [](Value x) { return x.constant() != nullptr; })) return {};
  return move_scale(site, [&](Value x, double /*factor*/) { return match_scaled_whole_numbers(site, x).has_value(); });
}

}  // namespace inferfuse::rules
