// Exporters expand token types and masks to the whole batch. Folded as they stand, those constants would be as large
// as activations, and where the batch is free they would be computed in each run.
#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/gather.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// The tensor with size 1 along each axis on which it only repeats itself.
Tensor without_repeats(Tensor tensor) {
  for (std::int64_t axis = 0; axis < std::ssize(tensor.shape()); ++axis) {
    const Layout first = Layout::dense(type_of(tensor)).sliced(axis, 0, 1);
    const Tensor repeated = gather_elements(tensor.bytes().data(), first.broadcast(tensor.shape()));
    if (std::ranges::equal(repeated.bytes(), tensor.bytes())) tensor = gather_elements(tensor.bytes().data(), first);
  }
  return tensor;
}

/// A constant of the same rank that broadcasts to `whole`. Its recipe shows how small that can be.
Value without_repeats(const Constant& whole, Graph& graph) {
  const Operator* last_step = whole.recipe().get();
  const std::span<const Constant> ingredients = whole.ingredients();
  if (dynamic_cast<const Broadcast*>(last_step) != nullptr)
    return with_rank(without_repeats(ingredients[0], graph), std::ssize(whole.type().shape));

  Values parts;
  if (dynamic_cast<const Gather*>(last_step) != nullptr) {
    parts = {graph.add_constant(ingredients[0]), constant(graph, without_repeats(ingredients[1].value()))};
  } else if (dynamic_cast<const Pointwise*>(last_step) != nullptr) {
    for (const Constant& ingredient : ingredients) parts.push_back(without_repeats(ingredient, graph));
  }
  const bool is_same =
      std::ranges::equal(parts, ingredients, [](Value part, const Constant& old) { return part.type() == old.type(); });
  return parts.empty() || is_same ? graph.add_constant(whole) : graph.add(whole.recipe(), parts)[0];
}

}  // namespace

Patch drop_repeats(const Site& site) {
  const Value result = site.root.output();
  const auto is_expansion = [](Value x) { return x.node->follows_sizes() && x.node->as<Broadcast>() != nullptr; };
  const auto unexpanded = [](Value x) { return with_rank(x.node->input(0), x.rank()); };
  Values inputs = site.root.inputs();
  if (site.root.as<Gather>() != nullptr && is_expansion(inputs[1])) inputs[1] = unexpanded(inputs[1]);
  for (Value& input : std::span(inputs).first(site.root.as<Pointwise>() != nullptr ? inputs.size() : 0)) {
    if (is_expansion(input)) input = unexpanded(input);
    if (input.constant() == nullptr || !input.constant()->recipe()) continue;
    const Value shrunk = without_repeats(*input.constant(), result.graph());
    if (shrunk.shape() != input.shape()) input = shrunk;
  }
  if (inputs == site.root.inputs()) return {};
  return site.replace_with(broadcast(result.graph().add(site.root.op(), inputs)[0], result.sizes()));
}

Patch drop_unit_factor(const Site& site) {
  const auto scaled = site.options.fuse ? match_with_number(site.root, Primitive::mul) : std::nullopt;
  if (!scaled || scaled->number != 1) return {};
  const Node& view = *scaled->variable.node;
  const bool repeats = view.as<Reshape>() != nullptr && view.input(0).node->as<Broadcast>() != nullptr;
  return repeats ? site.replace_with(scaled->variable) : Patch{};
}

}  // namespace inferfuse::rules
