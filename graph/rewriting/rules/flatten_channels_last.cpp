#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/concat.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Whether `x` comes from a convolution by steps that keep its layout. It looks back only so far.
bool lies_channels_last(Value x, int& visits_left) {
  const Node& node = *x.node;
  if (node.as<Conv>() != nullptr) return true;
  if (node.as<Pointwise>() == nullptr && node.as<Pool>() == nullptr && node.as<Concat>() == nullptr) return false;
  if (--visits_left < 0) return false;
  return std::ranges::any_of(
      node.inputs(), [&](Value input) { return input.rank() == x.rank() && lies_channels_last(input, visits_left); });
}

/// Weights whose rows run over channels and then pixels, with rows that run over pixels and then channels.
Value with_pixels_first(Value weights, std::int64_t channels) {
  const std::int64_t depth = weights.shape()[0];
  const std::int64_t columns = weights.shape()[1];
  // A Gemm's weights are mostly stored as their transpose, which is much quicker to permute as it lies.
  const Constant& recipe = *weights.constant();
  if (dynamic_cast<const Transpose*>(recipe.recipe().get()) == nullptr)
    return reshape(transpose(reshape(weights, {channels, depth / channels, columns}), {1, 0, 2}), {depth, columns});
  const Value stored =
      reshape(weights.graph().add_constant(recipe.ingredients()[0]), {columns, channels, depth / channels});
  return transpose(reshape(transpose(stored, {0, 2, 1}), {columns, depth}), {1, 0});
}

}  // namespace

Patch flatten_channels_last(const Site& site) {
  if (site.root.as<MatMul>() == nullptr) return {};
  const Value flat = site.root.input(0);
  const Value weights = site.root.input(1);
  if (site.absorb<Reshape>(flat) == nullptr || weights.constant() == nullptr || weights.rank() != 2) return {};
  const Value x = flat.node->input(0);
  const std::int64_t depth = weights.shape()[0];
  int visits_left = 32;
  if (x.rank() < 3 || element_count(std::span(x.sizes()).subspan(1)) != depth || x.sizes()[1] <= 1 ||
      x.sizes()[1] >= depth || !lies_channels_last(x, visits_left))
    return {};
  const Values operands{reshape(transpose(x, channels_last(x.rank())), flat.sizes()),
                        with_pixels_first(weights, x.sizes()[1].decide())};
  return site.replace_with(x.graph().add(site.root.op(), operands)[0]);
}

}  // namespace inferfuse::rules
