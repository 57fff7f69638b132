#include <ranges>

#include "graph/ir/build.h"
#include "graph/operators/matmul.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Whether the value is the product of two that vary, as in GELU.
bool is_gated(Value value) {
  return is_binary(*value.node, Primitive::mul) && !match_with_constant(*value.node, Primitive::mul);
}

Patch move_scale(const Site& site, bool from_gates) {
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
    // A large or tiny factor may be what keeps the operand within float16's range.
    const bool is_harmless = factor >= 1.0 / 16 && factor <= 1;
    if (!is_harmless || (!from_gates && is_gated(operand.node->input(0)))) continue;

    Values inputs = site.root.inputs();
    inputs[side] = operand.node->input(0);
    for (const OperatorPtr& view : views | std::views::reverse) inputs[side] = graph.add(view, {inputs[side]})[0];
    return site.replace_with(graph.add(site.root.op(), inputs)[0] * factor);
  }
  return {};
}

}  // namespace

Patch scale_after_matmul(const Site& site) { return move_scale(site, true); }

Patch ungated_scale_after_matmul(const Site& site) { return move_scale(site, false); }

}  // namespace inferfuse::rules
