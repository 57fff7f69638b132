// The "rotate half" of a rotary embedding takes a negation and two copies as exporters write it.
#include "graph/ir/build.h"
#include "graph/operators/concat.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {

Patch mirror_halves(const Site& site) {
  const auto* joined = site.root.as<Concat>();
  const std::int64_t axis = site.root.output().rank() - 1;
  if (joined == nullptr || joined->axis != axis || site.root.inputs().size() != 2 ||
      !is_floating(site.root.output().element()) || !is_unary(*site.root.input(0).node, Primitive::neg) ||
      !site.can_absorb(site.root.input(0)))
    return {};
  const Node& upper = *site.root.input(0).node->input(0).node;
  const Node& lower = *site.root.input(1).node;
  if (upper.as<Slice>() == nullptr || lower.as<Slice>() == nullptr || upper.input(0) != lower.input(0)) return {};
  const Value x = lower.input(0);
  const Size half = lower.as<Slice>()->size;
  const auto takes_half = [&](const Slice& part, Size start) {
    return part.axis == axis && part.step == 1 && part.start.is(start) && part.size.is(half);
  };
  if (!x.sizes().back().is(2 * half) || !takes_half(*lower.as<Slice>(), 0) || !takes_half(*upper.as<Slice>(), half))
    return {};

  Sizes pairs = x.sizes();
  pairs.back() = 2;
  pairs.push_back(half);
  const Value signs = constant(x.graph(), make_tensor(x.element(), {2, 1}, {-1, 1}));
  return site.replace_with(reshape(slice(reshape(x, pairs), axis, 1, 2, -1) * signs, x.sizes()));
}

}  // namespace inferfuse::rules
