#include "graph/rewriting/rules/match.h"

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/product.h"

namespace inferfuse::rules {

bool is_float_product(Value value) {
  return (value.node->as<Conv>() != nullptr || value.node->as<MatMul>() != nullptr) && is_floating(value.element()) &&
         !is_quantised_product(*value.node);
}

std::optional<WithConstant> match_with_constant(const Node& node, Primitive primitive) {
  if (!is_binary(node, primitive)) return std::nullopt;
  const int constant = node.input(0).constant() != nullptr ? 0 : 1;
  const WithConstant match{node.input(1 - constant), node.input(constant)};
  if (match.constant.constant() == nullptr || match.variable.sizes() != node.output().sizes()) return std::nullopt;
  return match;
}

std::optional<WithNumber> match_with_number(const Node& node, Primitive primitive) {
  const auto* pointwise = node.as<Pointwise>();
  if (pointwise == nullptr || node.inputs().size() != 1 || pointwise->expression.steps().size() != 3)
    return std::nullopt;
  const std::vector<Step>& steps = pointwise->expression.steps();
  const bool commutes = primitive == Primitive::add || primitive == Primitive::mul;
  const Step& number = steps[commutes && steps[0].primitive == Primitive::literal ? 0 : 1];
  if (steps[2].primitive != primitive || number.primitive != Primitive::literal) return std::nullopt;
  return WithNumber{node.input(0), number.number()};
}

bool is_inner_product(Value value) {
  const Node& node = *value.node;
  return node.as<MatMul>() != nullptr && is_float_product(value) && node.input(1).constant() != nullptr &&
         node.input(1).rank() == 2;
}

bool is_reversible_view(const Node& node) { return node.as<Reshape>() != nullptr || node.as<Transpose>() != nullptr; }

Value behind_views(Value value) {
  while (value.node->as<View>() != nullptr) value = value.node->input(0);
  return value;
}

const Slice* fixed_run(const Node& node, std::int64_t axis) {
  const auto* part = node.as<Slice>();
  return part != nullptr && part->axis == axis && part->step == 1 && !part->has_free_sizes() ? part : nullptr;
}

Value with_rank(Value value, std::int64_t rank) {
  Sizes shape = value.sizes();
  shape.insert(shape.begin(), rank - value.rank(), 1);
  return reshape(value, shape);
}

Value computed_again(const Site& site) { return site.root.output().graph().add(site.root.op(), site.root.inputs())[0]; }

bool has_kernel_for(const Site& site, const Node& node) {
  Graph body;
  Values inputs;
  for (const Value input : node.inputs())
    inputs.push_back(input.constant() != nullptr ? body.add_constant(*input.constant())
                                                 : body.add_input(input.sized_type()));
  if (!node.op() || overlap(site.root.origins(), site.options.keep_float32)) return false;
  body.set_outputs(body.add(node.op(), inputs));
  return site.has_kernel(body);
}

Patch replace_region(const Site& site, const Region& region) {
  const Values results = site.root.output().graph().add(std::make_shared<Fused>(region.body), region.inputs);
  Patch patch;
  for (std::size_t i = 0; i < results.size(); ++i) patch.emplace_back(region.outputs[i], results[i]);
  return patch;
}

Patch fuse(const Site& site, const std::vector<const Node*>& members) {
  return replace_region(site, extract_region(members));
}

Patch fuse_if_supported(const Site& site, const std::vector<const Node*>& members) {
  const Region region = extract_region(members);
  return site.has_kernel(*region.body) ? replace_region(site, region) : Patch{};
}

}  // namespace inferfuse::rules
