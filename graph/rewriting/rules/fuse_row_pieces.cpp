// Between a token's QKV product and its attention lie only views, a little pointwise work and the cache's updates, each
// of which costs a launch.
#include <algorithm>

#include "graph/operators/matmul.h"
#include "graph/operators/packed.h"
#include "graph/operators/update.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

using Nodes = std::vector<const Node*>;

constexpr std::size_t max_views = 32;
/// Looking further would take quadratic time.
constexpr std::size_t max_distance_to_update = 32;

bool is_among(const Node* node, const Nodes& nodes) { return std::ranges::count(nodes, node) > 0; }

/// The root, and then the updates in place that can move up to it, with any reshape in between. Each writes one
/// sample, which is a result of the root or a view of the product.
Nodes root_and_updates(const Site& site, const Node& product) {
  Graph& graph = site.root.output().graph();
  Nodes members{&site.root};
  Nodes passed;
  for (const Node* node = &site.root; node != nullptr && passed.size() < max_distance_to_update;
       node = graph.next(*node)) {
    passed.push_back(node);
    if (node->as<Update>() == nullptr || !overwrites_input(*node) || !site.may_join(*node)) continue;
    const Node& part = *node->input(1).node;
    const Value starts = node->input(2);
    if (is_among(node->input(0).node, passed) || is_among(starts.node, passed) || !starts.sizes()[0].is(1)) continue;
    const bool is_reshaped = part.as<Reshape>() != nullptr && part.input(0).node == &site.root;
    if (is_reshaped && part.uses().size() > 1) continue;
    if (is_reshaped) members.push_back(&part);
    if (is_reshaped || &part == &site.root || behind_views(node->input(1)).node == &product) members.push_back(node);
  }
  return members;
}

/// Adds the views of a node's result, each after its input. Returns whether nothing but `readers` reads any.
bool gather_views(const Node& node, const Nodes& readers, Nodes& members) {
  return std::ranges::all_of(node.uses(), [&](const Use& use) {
    if (is_among(use.user, readers)) return true;
    if (use.user->as<View>() == nullptr || members.size() > max_views) return false;
    members.push_back(use.user);
    return gather_views(*use.user, readers, members);
  });
}

}  // namespace

Patch fuse_row_pieces(const Site& site) {
  if (leading<Pointwise>(site.root) == nullptr) return {};
  for (const Value input : site.root.inputs()) {
    const Value row = behind_views(input);
    const Node& product = *row.node;
    const bool is_fused_or_product =
        product.as<Fused>() != nullptr || product.as<MatMul>() != nullptr || product.as<PackedMatMul>() != nullptr;
    if (row == input || !is_fused_or_product || product.outputs().size() > 1 || !site.may_join(product) ||
        row.rank() == 0 || !element_count(row.sizes()).is(row.sizes().back()))
      continue;
    const Nodes readers = root_and_updates(site, product);
    Nodes members{&product};
    if (!gather_views(product, readers, members)) continue;
    members.insert(members.end(), readers.begin(), readers.end());
    if (Patch patch = fuse_if_supported(site, members); !patch.empty()) return patch;
  }
  return {};
}

}  // namespace inferfuse::rules
