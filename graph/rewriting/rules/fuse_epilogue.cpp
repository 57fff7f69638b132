#include "graph/numerics/quantised.h"
#include "graph/operators/conv_transpose.h"
#include "graph/operators/deform_conv.h"
#include "graph/operators/fused.h"
#include "graph/operators/norm.h"
#include "graph/operators/packed.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/operators/reduce.h"
#include "graph/operators/resample.h"
#include "graph/operators/sample.h"
#include "graph/operators/softmax.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Whether the value comes from a kernel that has an epilogue still free.
bool takes_epilogue(Value value) {
  const Node& node = *value.node;
  if (const auto* fused = node.as<Fused>()) {
    // A merged shortcut ends in the sum of its two products, which is no epilogue.
    const Node& last = fused->body->nodes().back();
    const auto is_sums = [](Value x) { return is_float_product(x) || is_quantised_product(*x.node); };
    return last.as<Reduce>() != nullptr ||
           (is_binary(last, Primitive::add) && std::ranges::all_of(last.inputs(), is_sums));
  }
  return is_float_product(value) || is_quantised_product(node) || has_packed_weights(node) ||
         node.as<Pool>() != nullptr || node.as<Reduce>() != nullptr || node.as<Softmax>() != nullptr ||
         node.as<Norm>() != nullptr || node.as<Resample>() != nullptr || node.as<ConvTranspose>() != nullptr ||
         node.as<DeformConv>() != nullptr || node.as<Sample>() != nullptr;
}

}  // namespace

Patch fuse_epilogue(const Site& site) {
  if (site.root.as<Pointwise>() == nullptr) return {};
  // Of several producers take the newest: the others' results have then been waiting, not the reverse.
  const Node* producer = nullptr;
  for (const Value input : site.root.inputs()) {
    if (!takes_epilogue(input) || !site.can_absorb(input) || input.sizes() != site.root.output().sizes()) continue;
    if (producer == nullptr || input.node->origins() > producer->origins()) producer = input.node;
  }
  return producer != nullptr ? fuse(site, {producer, &site.root}) : Patch{};
}

}  // namespace inferfuse::rules
