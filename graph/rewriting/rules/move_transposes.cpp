#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {

Patch merge_reshapes(const Site& site) {
  if (site.root.as<Reshape>() == nullptr || site.root.input(0).node->as<Reshape>() == nullptr) return {};
  return site.replace_with(reshape(site.root.input(0), site.root.output().sizes()));
}

Patch merge_transposes(const Site& site) {
  const auto* outer = site.root.as<Transpose>();
  if (outer == nullptr || site.absorb<Transpose>(site.root.input(0)) == nullptr) return {};
  return site.replace_with(transpose(site.root.input(0), outer->permutation));
}

Patch reshape_before_transpose(const Site& site) {
  if (site.root.as<Reshape>() == nullptr) return {};
  const Node& middle = *site.root.input(0).node;
  const auto* transposition = middle.as<Transpose>();
  if (transposition == nullptr || middle.input(0).node->as<Reshape>() == nullptr) return {};
  const Value x = middle.input(0);
  const auto layout =
      SizedLayout::dense(x.sized_type()).transposed(transposition->permutation).reshaped(site.root.output().sizes());
  if (!layout) return {};
  const Axes order = layout->order();
  return site.replace_with(transpose(reshape(x, select_axes(layout->shape, order)), invert_permutation(order)));
}

Patch reshape_after_transpose(const Site& site) {
  if (site.root.as<Reshape>() == nullptr) return {};
  const Node& middle = *site.root.input(0).node;
  // A view that has other readers may be copied for those, and then serves this one too.
  const auto* transposition = site.absorb<Transpose>(site.root.input(0));
  if (transposition == nullptr || site.absorb<Reshape>(middle.input(0)) == nullptr) return {};
  const Value x = middle.input(0).node->input(0);
  std::vector<Axes> groups;
  std::int64_t next = 0;
  for (const Size& merged : middle.input(0).sizes()) {
    Axes& group = groups.emplace_back();
    for (Size covered = 1; !covered.is(merged); covered *= x.sizes()[next++]) {
      if (next == x.rank()) return {};
      group.push_back(next);
    }
  }
  if (next != x.rank()) return {};
  Axes order;
  for (const std::int64_t axis : transposition->permutation)
    order.insert(order.end(), groups[axis].begin(), groups[axis].end());
  return site.replace_with(reshape(transpose(x, order), site.root.output().sizes()));
}

Patch transpose_before_matmul(const Site& site) {
  const auto* transposition = site.root.as<Transpose>();
  if (transposition == nullptr || transposition->permutation.back() != site.root.output().rank() - 1) return {};
  Sizes rows = site.root.input(0).sizes();
  Value product = site.root.input(0);
  if (site.absorb<Reshape>(product) != nullptr) product = product.node->input(0);
  const auto biased = site.can_absorb(product) ? match_with_constant(*product.node, Primitive::add) : std::nullopt;
  if (biased) product = biased->variable;
  const auto scaled = site.can_absorb(product) ? match_with_constant(*product.node, Primitive::mul) : std::nullopt;
  if (scaled) product = scaled->variable;
  if (!(scaled ? multiplies_float8(*product.node) : is_inner_product(product)) || !site.can_absorb(product) ||
      product.sizes().back() != rows.back())
    return {};
  const auto is_per_column = [](Value x) { return x.rank() > 0 && element_count(x.sizes()) == x.sizes().back(); };
  if ((biased && !is_per_column(biased->constant)) || (scaled && !is_per_column(scaled->constant))) return {};

  const Value x = product.node->input(0);
  rows.back() = x.sizes().back();
  Value moved = x.graph().add(product.node->op(),
                              {transpose(reshape(x, rows), transposition->permutation), product.node->input(1)})[0];
  const auto as_row = [](Value numbers) { return reshape(numbers, {numbers.sizes().back()}); };
  if (scaled) moved = moved * as_row(scaled->constant);
  return site.replace_with(biased ? moved + as_row(biased->constant) : moved);
}

}  // namespace inferfuse::rules
