// Exporters write causality, windows and padding as one mask. Its rows' spans let a kernel skip the tiles that it
// hides, and load none of it where it is 0. All layers share them.
#include <algorithm>
#include <map>

#include "graph/ir/build.h"
#include "graph/numerics/magnitude.h"
#include "graph/operators/attention.h"
#include "graph/operators/key_spans.h"
#include "graph/operators/matmul.h"
#include "graph/operators/softmax.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Up to here, there are too few tiles to skip any.
constexpr std::int64_t longest_without_spans = 256;

/// The mask in `f(product) + mask`, if it differs among the queries and all heads share it.
std::optional<Value> added_mask(const Node& scores) {
  if (scores.as<Pointwise>() == nullptr || scores.inputs().size() != 2) return std::nullopt;
  const int slot = scores.input(0).node->op() ? 1 : 0;
  const Value mask = scores.input(slot);
  const std::vector<Step>& steps = scores.as<Pointwise>()->expression.steps();
  const auto is_mask_step = [&](int i) {
    return steps[i].primitive == Primitive::operand && steps[i].arguments[0] == slot;
  };
  const auto reads_mask = [&](const Step& step) {
    return std::any_of(step.arguments.begin(), step.arguments.begin() + arity(step.primitive), is_mask_step);
  };
  // add_mask() reads it twice more.
  const Step& sum = steps[step_before_hiding(scores.as<Pointwise>()->expression)];
  if (sum.primitive != Primitive::add || !reads_mask(sum) ||
      std::ranges::count_if(steps, reads_mask) > (&sum == &steps.back() ? 1 : 3))
    return std::nullopt;
  const Sizes& sizes = mask.sizes();
  const bool fits = !mask.node->op() && mask.rank() >= 2 && (mask.rank() == 2 || sizes.rbegin()[2].is(1)) &&
                    !sizes.back().is(1) && smaller(sizes.back(), sizes.rbegin()[1]) > longest_without_spans;
  return fits ? std::optional(mask) : std::nullopt;
}

}  // namespace

Patch span_keys(const Site& site) {
  if (leading<MatMul>(site.root) == nullptr || site.root.as<Fused>() == nullptr) return {};
  const Graph& old = *site.root.as<Fused>()->body;
  const auto softmax =
      std::ranges::find_if(old.nodes(), [](const Node& node) { return node.as<Softmax>() != nullptr; });
  if (softmax == old.nodes().end() || softmax->inputs().size() > 1) return {};
  const std::optional<Value> mask = added_mask(*softmax->input(0).node);
  if (!mask) return {};

  const Value outer = mask->constant() != nullptr
                          ? site.root.output().graph().add_constant(*mask->constant())
                          : site.root.input(std::ranges::find(old.inputs(), *mask) - old.inputs().begin());
  const float hiding = mask->element() == DataType::float16 ? -largest_float16 : Attention::hiding_bias;
  const Value spans = apply(KeySpans(hiding), {outer});

  const auto body = std::make_shared<Graph>();
  Region region{body, site.root.inputs(), site.root.outputs()};
  std::map<Value, Value> copies;
  for (const Value input : old.inputs()) copies[input] = body->add_input(input.sized_type());
  if (spans.constant() == nullptr) region.inputs.push_back(spans);
  const Value hint =
      spans.constant() != nullptr ? body->add_constant(*spans.constant()) : body->add_input(spans.sized_type());
  for (const Node& node : old.nodes()) {
    if (const Constant* constant = node.output().constant()) copies[node.output()] = body->add_constant(*constant);
    if (!node.op()) continue;
    Values inputs = node.inputs();
    for (Value& input : inputs) input = copies.at(input);
    if (&node == &*softmax) inputs.push_back(hint);
    copies[node.output()] = body->add(node.op(), inputs)[0];
  }
  body->set_outputs({copies.at(old.outputs()[0])});
  return site.has_kernel(*body) ? replace_region(site, region) : Patch{};
}

}  // namespace inferfuse::rules
