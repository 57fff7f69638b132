#include <algorithm>

#include "graph/numerics/precision.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/operators/matmul.h"
#include "graph/operators/norm.h"
#include "graph/operators/packed.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/operators/product.h"
#include "graph/operators/reduce.h"
#include "graph/operators/softmax.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

template <class T>
bool starts_with(const Node& node) {
  return leading<T>(node) != nullptr;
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

/// With or without an epilogue.
bool is_only_a_norm(const Node& node) {
  const auto* fused = node.as<Fused>();
  return starts_with<Norm>(node) &&
         (fused == nullptr || (node.outputs().size() == 1 && std::ranges::none_of(fused->body->nodes(), is_product)));
}

/// Whether no other user of `node` comes before the root, which is where a fusion of the two would go.
bool root_is_first_user(const Site& site, const Node& node) {
  // Looking further would take quadratic time on wide graphs.
  constexpr int max_distance = 64;
  Graph& graph = node.output().graph();
  const Node* next = graph.next(node);
  for (int distance = 0; distance < max_distance && next != &site.root; ++distance, next = graph.next(*next)) {
    if (std::ranges::count(next->inputs(), &node, &Value::node) > 0) return false;
  }
  return next == &site.root;
}

/// Fuses the root with the work that makes its first input from 8-bit integers.
Patch fuse_dequantisation(const Site& site) {
  if (site.absorb<Pointwise>(site.root.input(0)) == nullptr) return {};
  const Node& widening = *site.root.input(0).node;
  const bool reads_bytes = widening.inputs().size() == 1 && is_8_bit(widening.input(0).element());
  return reads_bytes ? fuse_if_supported(site, {&widening, &site.root}) : Patch{};
}

}  // namespace

Patch fuse_expansion(const Site& site) {
  const Conv* filter = leading<Conv>(site.root);
  const Node* expansion = filter != nullptr && filter->groups > 1 ? link_before<Conv>(site, &site.root) : nullptr;
  return expansion != nullptr ? fuse_if_supported(site, {expansion, &site.root}) : Patch{};
}

Patch fuse_products(const Site& site) {
  const auto is_dense_product = [](const Node& node) {
    return starts_with<MatMul>(node) || (starts_with<Conv>(node) && leading<Conv>(node)->groups == 1);
  };
  if (!is_dense_product(site.root)) return {};
  const Node& first = *site.root.input(0).node;
  if (!site.may_join(first) || !is_dense_product(first) || !root_is_first_user(site, first)) return {};
  if (const Node* norm = link_before<Norm>(site, &first);
      norm != nullptr && fits_16_bits(norm->input(0), site.options.keep_float32)) {
    if (Patch patch = fuse_if_supported(site, {norm, &first, &site.root}); !patch.empty()) return patch;
  }
  return fuse_if_supported(site, {&first, &site.root});
}

Patch pair_products(const Site& site) {
  if (!starts_with<MatMul>(site.root) && !starts_with<PackedMatMul>(site.root)) return {};
  for (const Value input : site.root.inputs()) {
    const bool is_product = site.absorb<MatMul>(input) != nullptr || site.absorb<PackedMatMul>(input) != nullptr;
    if (is_product && input.node->input(0) == site.root.input(0))
      return fuse_if_supported(site, {input.node, &site.root});
  }
  return {};
}

Patch fuse_pool(const Site& site) {
  const Node* conv = site.root.as<Pool>() != nullptr ? link_before<Conv>(site, &site.root) : nullptr;
  if (conv == nullptr) return {};
  if (site.absorb<Pointwise>(conv->input(0)) != nullptr) {
    if (Patch patch = fuse_if_supported(site, {conv->input(0).node, conv, &site.root}); !patch.empty()) return patch;
  }
  return fuse_if_supported(site, {conv, &site.root});
}

Patch fuse_image_prologue(const Site& site) {
  if (!starts_with<Conv>(site.root) || site.absorb<Pointwise>(site.root.input(0)) == nullptr) return {};
  return fuse_if_supported(site, {site.root.input(0).node, &site.root});
}

Patch quantise_beside_norm(const Site& site) {
  if (site.root.as<Pointwise>() == nullptr || !is_8_bit(site.root.output().element())) return {};
  for (const Value input : site.root.inputs()) {
    const Node& norm = *input.node;
    if (site.may_join(norm) && is_only_a_norm(norm) && input.sizes() == site.root.output().sizes() &&
        root_is_first_user(site, norm))
      return fuse_if_supported(site, {&norm, &site.root});
  }
  return {};
}

Patch dequantise_in_reduction(const Site& site) {
  return site.root.as<Reduce>() != nullptr ? fuse_dequantisation(site) : Patch{};
}

Patch dequantise_in_rows(const Site& site) {
  return starts_with<Softmax>(site.root) || starts_with<Norm>(site.root) ? fuse_dequantisation(site) : Patch{};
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
    // A mean of 8-bit integers starts with their conversion.
    const Node* mean = link_before<Reduce>(site, squeeze);
    if (mean == nullptr) mean = link_before<Pointwise>(site, squeeze);
    if (mean != nullptr) return fuse_if_supported(site, {mean, squeeze, excite, &site.root});
  }
  return {};
}

}  // namespace inferfuse::rules
