// For a back end whose kernels for attention are found by fuse_attention. Those take any pointwise work on the scores.
#include "graph/ir/build.h"
#include "graph/operators/attention.h"
#include "graph/operators/matmul.h"
#include "graph/operators/softmax.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Makes the query heads that share keys an axis of their own, and leaves out `spare`, an axis of size 1. In place of
/// the queries' axis they are the rows of one product, and after the batch's they are matrices that share an operand.
Value grouped(Value x, Size shared, std::int64_t spare) {
  const Sizes& old = x.sizes();
  const Size groups = old[1] == 1 ? 1 : shared;
  return reshape(
      x, spare == 0 ? Sizes{groups, old[1] / groups, old[2], old[3]} : Sizes{old[0], groups, old[1] / groups, old[3]});
}

Attention::Operands with_shared_heads(Attention::Operands operands) {
  const Sizes& queries = operands.queries.sizes();
  const Size shared = operands.keys.sizes()[1];
  if (shared == queries[1] || shared == 1) return operands;
  // The fastest kernels have two batch axes.
  if (!queries[0].is(1) && !queries[2].is(1)) {
    operands.keys = repeat_heads(operands.keys, queries[1]);
    operands.values = repeat_heads(operands.values, queries[1]);
    return operands;
  }
  const std::int64_t spare = queries[2].is(1) ? 2 : 0;
  operands.queries = grouped(operands.queries, shared, spare);
  if (operands.bias) operands.bias = grouped(*operands.bias, shared, spare);
  if (spare == 0) {
    operands.keys = grouped(operands.keys, shared, spare);
    operands.values = grouped(operands.values, shared, spare);
  }
  return operands;
}

}  // namespace

Patch split_attention(const Site& site) {
  const auto* attention = site.root.as<Attention>();
  if (attention == nullptr) return {};
  const Attention::Operands operands = with_shared_heads(Attention::Operands::of(site.root));
  const Value weights = apply(Softmax({3}, false, attention->guarded), {attention->scores(operands)});
  return site.replace_with(reshape(apply(MatMul(), {weights, operands.values}), site.root.output().sizes()));
}

}  // namespace inferfuse::rules
