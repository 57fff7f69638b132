#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

struct Projection {
  Value weights;
  std::optional<Value> bias;
  Value result;
};

/// Matches a product with an optional bias that only views use. Any other user might become its epilogue.
std::optional<Projection> match_projection(const Node& node) {
  // Multiples of 8 keep each slice aligned.
  if (!node.op() || !is_inner_product(node.output()) || node.input(1).shape().back() % 8 != 0) return std::nullopt;
  Projection projection{node.input(1), std::nullopt, node.output()};
  if (const auto biased =
          node.uses().size() == 1 ? match_with_constant(*node.uses()[0].user, Primitive::add) : std::nullopt) {
    if (biased->constant.shape() != Shape{node.input(1).shape().back()}) return std::nullopt;
    projection = {node.input(1), biased->constant, node.uses()[0].user->output()};
  }
  const auto is_view = [](const Use& use) { return use.user->as<View>() != nullptr; };
  return std::ranges::all_of(projection.result.node->uses(), is_view) ? std::optional(projection) : std::nullopt;
}

}  // namespace

Patch merge_sibling_matmuls(const Site& site) {
  if (!site.options.fuse || !match_projection(site.root)) return {};
  // The driver meets the first of the siblings first, so the root comes before the users of all.
  const Value x = site.root.input(0);
  // Each slice carries the origins of all the siblings, which takes quadratic time and memory.
  constexpr std::size_t max_siblings = 128;
  if (x.node->uses().size() > max_siblings) return {};
  std::vector<Projection> siblings;
  for (const Use& use : x.node->uses()) {
    if (const auto projection = use.value() == x ? match_projection(*use.user) : std::nullopt)
      siblings.push_back(*projection);
  }
  if (siblings.size() < 2) return {};

  Graph& graph = x.graph();
  Values weights;
  Values biases;
  for (const Projection& sibling : siblings) {
    weights.push_back(sibling.weights);
    biases.push_back(sibling.bias ? *sibling.bias : constant(graph, Tensor(x.element(), {sibling.weights.shape()[1]})));
  }
  const Value merged = graph.add(site.root.op(), {x, concat(weights, 1)})[0] + concat(biases, 0);
  Patch patch;
  std::int64_t start = 0;
  for (const Projection& sibling : siblings) {
    patch.emplace_back(sibling.result, slice(merged, merged.rank() - 1, start, sibling.weights.shape()[1]));
    start += sibling.weights.shape()[1];
  }
  return patch;
}

}  // namespace inferfuse::rules
