// These rules let products and gathers read packed weights as they are.
#include "graph/ir/build.h"
#include "graph/operators/gather.h"
#include "graph/operators/matmul.h"
#include "graph/operators/packed.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// The node that dequantises the value from constants, if the rule may join it.
const Node* packed_weights(const Site& site, Value value) {
  const Node& node = *value.node;
  const auto is_constant = [](Value x) { return x.constant() != nullptr; };
  const bool matches = node.as<Dequantise>() != nullptr && std::ranges::all_of(node.inputs(), is_constant);
  return matches && site.may_join(node) ? &node : nullptr;
}

}  // namespace

Patch multiply_packed(const Site& site) {
  if (site.root.as<MatMul>() == nullptr || !is_float_product(site.root.output())) return {};
  const Value right = site.root.input(1);
  if (right.rank() != 2 || right.node->as<Transpose>() == nullptr) return {};
  const Node* weights = packed_weights(site, right.node->input(0));
  if (weights == nullptr) return {};
  Values operands = weights->inputs();
  operands.insert(operands.begin(), site.root.input(0));
  return site.replace_with(apply(PackedMatMul(weights->as<Dequantise>()->packing, false), operands));
}

Patch gather_packed(const Site& site) {
  const auto* gather = site.root.as<Gather>();
  const Node* table = gather != nullptr ? packed_weights(site, site.root.input(0)) : nullptr;
  if (table == nullptr || gather->axis == table->output().rank() - 1) return {};
  Values rows;
  for (const Value part : table->inputs()) rows.push_back(apply(*gather, {part, site.root.input(1)}));
  return site.replace_with(apply(*table->as<Dequantise>(), rows));
}

Patch widen_packed(const Site& site) {
  const auto* product = site.root.as<PackedMatMul>();
  if (product == nullptr || (has_packed_weights(site.root) && has_kernel_for(site, site.root))) return {};
  const Values& operands = site.root.inputs();
  const Value weights = apply(Dequantise(product->packing), {operands.begin() + 1, operands.end()});
  return site.replace_with(apply(MatMul(), {operands[0], transpose(weights, {1, 0})}));
}

}  // namespace inferfuse::rules
