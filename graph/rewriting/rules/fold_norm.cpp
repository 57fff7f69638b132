// A norm between matrix products needs no kernel. Its scale and bias go into the weights that follow, the product
// before it adds up its moments, and each product after it applies them.
#include <algorithm>
#include <numeric>

#include "graph/ir/build.h"
#include "graph/numerics/precision.h"
#include "graph/operators/fused.h"
#include "graph/operators/matmul.h"
#include "graph/operators/moments.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

bool normalises_rows(const Node& node) {
  const auto* norm = node.as<Norm>();
  return norm != nullptr && norm->axes == Axes{node.output().rank() - 1} && node.output().sizes().back().is_constant();
}

/// Narrow groups leave the producer free to take narrow tiles, which few rows need. Wide ones are less to read.
Moments moments_for(const Sizes& shape) {
  const bool wide = element_count(shape) > 1024 * shape.back() || shape.back() > 1024;
  return Moments(std::gcd(shape.back().known_divisor(), wide ? 64 : 16));
}

/// The body that does `user`'s work from the input of `norm` and that input's moments, which are its first two inputs.
Region with_standardise(const Node& user, const Node& norm) {
  const Value x = norm.input(0);
  const auto body = std::make_shared<Graph>();
  const Values leading{body->add_input(x.sized_type()),
                       body->add_input(moments_for(x.sizes()).infer({&x.sized_type(), 1})[0])};
  const Value normed = apply(Standardise(norm.as<Norm>()->epsilon, norm.as<Norm>()->centre), leading);
  Region region{body};
  Values inputs;
  for (const Value input : user.inputs()) {
    if (input == norm.output() || input == x) {
      inputs.push_back(input == x ? leading[0] : normed);
    } else if (input.constant() != nullptr) {
      inputs.push_back(body->add_constant(*input.constant()));
    } else {
      inputs.push_back(body->add_input(input.sized_type()));
      region.inputs.push_back(input);
    }
  }
  body->set_outputs(copy_node(user, inputs, *body));
  return region;
}

bool can_standardise(const Site& site, const Node& user, const Node& norm) {
  return user.op() && site.may_join(norm) && !overlap(norm.origins(), site.options.keep_float32) &&
         site.has_kernel(*with_standardise(user, norm).body);
}

/// Matches `primitive` on a value and a modest constant with one element for each index of the last axis.
std::optional<WithConstant> match_per_column(const Site& site, Value value, Primitive primitive) {
  const auto match = site.may_join(*value.node) ? match_with_constant(*value.node, primitive) : std::nullopt;
  if (!match || match->constant.rank() == 0) return std::nullopt;
  const Sizes& shape = match->constant.sizes();
  const bool per_column = shape.back().is(value.sizes().back()) && shape.back() == element_count(shape);
  return per_column && is_modest(*match->constant.constant()) ? match : std::nullopt;
}

/// Whether the one other user of `affine` is pointwise work, such as a residual sum, that can compute it for itself.
bool is_shared_with_a_sum(Value affine) {
  const std::vector<Use>& uses = affine.node->uses();
  return uses.size() == 2 &&
         std::ranges::any_of(uses, [](const Use& use) { return use.user->as<Pointwise>() != nullptr; });
}

}  // namespace

Patch affine_into_weights(const Site& site) {
  if (!is_inner_product(site.root.output())) return {};
  const auto* transposition = site.absorb<Transpose>(site.root.input(0));
  if (transposition != nullptr && transposition->permutation.back() != site.root.output().rank() - 1) return {};
  const Value affine = transposition != nullptr ? site.root.input(0).node->input(0) : site.root.input(0);
  const auto shifted = match_per_column(site, affine, Primitive::add);
  if (shifted && !site.can_absorb(shifted->variable)) return {};
  const auto scaled = match_per_column(site, shifted ? shifted->variable : affine, Primitive::mul);
  // A norm's results are of unit size, so the two new terms cannot cancel more than the old ones did.
  if (!scaled || !normalises_rows(*scaled->variable.node)) return {};

  const Value weights = site.root.input(1);
  const std::int64_t depth = weights.shape()[0];
  Value product = apply(MatMul(), {scaled->variable, weights * reshape(scaled->constant, {depth, 1})});
  const auto is_product = [](const Use& use) { return use.user->op() && is_inner_product(use.user->output()); };
  if (!site.can_absorb(affine) && !std::ranges::all_of(affine.node->uses(), is_product) &&
      !(is_shared_with_a_sum(affine) && can_standardise(site, *product.node, *scaled->variable.node))) {
    return {};
  }
  if (shifted) {
    product =
        product + reshape(apply(MatMul(), {reshape(shifted->constant, {1, depth}), weights}), {weights.sizes()[1]});
  }
  return site.replace_with(transposition != nullptr ? transpose(product, transposition->permutation) : product);
}

Patch emit_moments(const Site& site) {
  if (site.root.outputs().size() > 1) return {};
  const Value x = site.root.output();
  const auto is_foldable_norm = [&](const Use& use) {
    const Node& norm = *use.user;
    return normalises_rows(norm) &&
           std::ranges::all_of(norm.uses(), [&](const Use& next) { return can_standardise(site, *next.user, norm); });
  };
  // The products will read `x` itself, in 16 bits.
  if (std::ranges::none_of(site.root.uses(), is_foldable_norm) || !fits_16_bits(x, site.options.keep_float32))
    return {};

  const Region region = extract_region({&site.root});
  const auto body = std::make_shared<Graph>();
  Values inputs;
  for (const Value input : region.inputs) inputs.push_back(body->add_input(input.sized_type()));
  const Value result = copy_body(*region.body, inputs, *body)[0];
  body->set_outputs({result, apply(moments_for(x.sizes()), {result})});
  return site.has_kernel(*body) ? site.replace_with(apply(Fused(body), region.inputs)) : Patch{};
}

Patch standardise_in_product(const Site& site) {
  for (const Value input : site.root.inputs()) {
    const Node& norm = *input.node;
    const std::optional<Value> moments = normalises_rows(norm) ? moments_of(norm.input(0)) : std::nullopt;
    if (!moments || !can_standardise(site, site.root, norm)) continue;
    Region region = with_standardise(site.root, norm);
    region.inputs.insert(region.inputs.begin(), {norm.input(0), *moments});
    region.outputs = site.root.outputs();
    return replace_region(site, region);
  }
  return {};
}

}  // namespace inferfuse::rules
