// Between a token's QKV product and its attention lie only views and a little pointwise work, which costs a launch.
#include <algorithm>

#include "graph/operators/matmul.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

constexpr std::size_t max_views = 32;

/// Adds the views of a node's result, each after its input. Returns whether nothing but the root reads any.
bool gather_views(const Site& site, const Node& node, std::vector<const Node*>& members) {
  return std::ranges::all_of(node.uses(), [&](const Use& use) {
    if (use.user == &site.root) return true;
    if (use.user->as<View>() == nullptr || members.size() > max_views) return false;
    members.push_back(use.user);
    return gather_views(site, *use.user, members);
  });
}

}  // namespace

Patch fuse_row_pieces(const Site& site) {
  if (leading<Pointwise>(site.root) == nullptr) return {};
  for (Value row : site.root.inputs()) {
    if (row.node->as<View>() == nullptr) continue;
    while (row.node->as<View>() != nullptr) row = row.node->input(0);
    const Node& product = *row.node;
    const bool is_fused_or_product = product.as<Fused>() != nullptr || product.as<MatMul>() != nullptr;
    if (!is_fused_or_product || product.outputs().size() > 1 || !site.may_join(product) || row.rank() == 0 ||
        !element_count(row.sizes()).is(row.sizes().back()))
      continue;
    std::vector members{&product};
    if (!gather_views(site, product, members)) continue;
    members.push_back(&site.root);
    if (Patch patch = fuse_if_supported(site, members); !patch.empty()) return patch;
  }
  return {};
}

}  // namespace inferfuse::rules
