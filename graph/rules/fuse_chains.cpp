#include <algorithm>

#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/operators/reduce.h"
#include "graph/operators/softmax.h"
#include "graph/rules/match.h"
#include "graph/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Whether the node is a T, with or without an epilogue.
template <class T>
bool starts_with(const Node& node) {
  const auto* fused = node.as<Fused>();
  if (fused == nullptr) return node.as<T>() != nullptr;
  return std::ranges::find_if(fused->body->nodes(), [](const Node& member) {
           return member.op() != nullptr;
         })->template as<T>() != nullptr;
}

/// The producer of `value`, if it starts with a T and can be absorbed.
template <class T>
const Node* link(const Site& site, Value value) {
  return site.can_absorb(value) && starts_with<T>(*value.node) ? value.node : nullptr;
}

/// Likewise for the first input of `node`, which may be null.
template <class T>
const Node* link_before(const Site& site, const Node* node) {
  return node != nullptr ? link<T>(site, node->input(0)) : nullptr;
}

}  // namespace

Patch fuse_pool(const Site& site) {
  const Node* conv = site.root.as<Pool>() != nullptr ? link_before<Conv>(site, &site.root) : nullptr;
  return conv != nullptr ? fuse_if_supported(site, {conv, &site.root}) : Patch{};
}

Patch fuse_attention(const Site& site) {
  const Node* softmax = starts_with<MatMul>(site.root) ? link_before<Softmax>(site, &site.root) : nullptr;
  const Node* scores = link_before<MatMul>(site, softmax);
  return scores != nullptr ? fuse_if_supported(site, {scores, softmax, &site.root}) : Patch{};
}

Patch fuse_gate(const Site& site) {
  if (site.root.as<Pointwise>() == nullptr) return {};
  for (const Value input : site.root.inputs()) {
    const Node* excite = link<Conv>(site, input);
    const Node* squeeze = link_before<Conv>(site, excite);
    if (const Node* mean = link_before<Reduce>(site, squeeze))
      return fuse_if_supported(site, {mean, squeeze, excite, &site.root});
  }
  return {};
}

}  // namespace inferfuse::rules
