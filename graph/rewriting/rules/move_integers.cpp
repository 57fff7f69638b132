// A quantised model moves and pools its tensors as floats, between a dequantisation and a quantisation. These rules
// do that to the integers instead.
#include "graph/ir/build.h"
#include "graph/operators/concat.h"
#include "graph/operators/pool.h"
#include "graph/operators/reduce.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

Patch pick_before_dequantising(const Site& site) {
  auto x = picks(site.root) ? match_dequantised(site, site.root.input(0)) : std::nullopt;
  if (!x || x->scale < 0) return {};
  Values inputs = site.root.inputs();
  inputs[0] = x->integers;
  x->integers = x->integers.graph().add(site.root.op(), inputs)[0];
  return site.replace_with(x->floats());
}

}  // namespace

Patch pool_integers(const Site& site) {
  return site.root.as<Pool>() != nullptr ? pick_before_dequantising(site) : Patch{};
}

Patch move_integers(const Site& site) {
  return site.root.as<Pool>() == nullptr ? pick_before_dequantising(site) : Patch{};
}

Patch average_integers(const Site& site) {
  const auto* mean = site.root.as<Reduce>();
  if (mean == nullptr || mean->kind != Reduce::Kind::mean || site.can_absorb(site.root.input(0))) return {};
  const std::optional<Quantised> x = match_dequantised(site, site.root.input(0));
  return x ? site.replace_with((apply(*mean, {cast(x->integers, DataType::float32)}) - x->zero) * x->scale) : Patch{};
}

Patch quantise_before_concat(const Site& site) {
  const std::optional<Quantising> q = match_quantising(site.root.output());
  const Concat* joined = q ? site.absorb<Concat>(q->floats) : nullptr;
  if (!q || joined == nullptr) return {};
  Values parts = q->floats.node->inputs();
  for (Value& part : parts) part = q->applied_to(part, site.root.output().element());
  return site.replace_with(concat(parts, joined->axis));
}

}  // namespace inferfuse::rules
