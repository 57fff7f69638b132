// A quantiser that meets a norm in pieces quantises its variance too, so it is no longer a Norm. It then takes five
// launches, but three if the variance does not wait for the deviations.
#include <limits>

#include "graph/ir/build.h"
#include "graph/operators/reduce.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

using enum DataType;

/// The node that gives `mean((x - mean)^2)` for this mean of x.
const Node* variance_beside(const Node& mean) {
  if (mean.uses().size() != 1) return nullptr;
  const Node& deviation = *mean.uses()[0].user;
  if (!is_binary(deviation, Primitive::sub) || deviation.inputs() != Values{mean.input(0), mean.output()})
    return nullptr;
  for (const Use& use : deviation.uses()) {
    const Node& square = *use.user;
    const auto power = match_with_number(square, Primitive::pow);
    if (!(power ? power->number == 2 : is_unary(square, Primitive::mul)) || square.uses().size() != 1) continue;
    const auto* reduce = square.uses()[0].user->as<Reduce>();
    if (reduce != nullptr && reduce->kind == Reduce::Kind::mean && reduce->axes == mean.as<Reduce>()->axes)
      return square.uses()[0].user;
  }
  return nullptr;
}

}  // namespace

Patch sum_integer_moments(const Site& site) {
  const auto* mean = site.options.fuse ? site.root.as<Reduce>() : nullptr;
  if (mean == nullptr || mean->kind != Reduce::Kind::mean) return {};
  const std::optional<Quantised> x = match_dequantised(site, site.root.input(0));
  const Node* variance = x ? variance_beside(site.root) : nullptr;
  if (!x || variance == nullptr) return {};
  const Size terms = element_count(select_axes(x->integers.sizes(), mean->axes));
  if (!terms.is_constant() || terms == 0 || terms > std::numeric_limits<std::int32_t>::max() / 255 / 255) return {};

  // The sums are exact, and so is the difference of their products in float64: nothing cancels. Each reduction has a
  // conversion of its own to take in.
  const Reduce sum(Reduce::Kind::sum, mean->axes);
  const Value wide = cast(x->integers, int32);
  const Value total = apply(sum, {cast(x->integers, int32)});
  const Value exact_total = cast(total, float64);
  const Value squares = cast(apply(sum, {wide * wide}), float64);
  const auto count = static_cast<double>(terms.pin());
  const double factor = x->scale / count;
  return {{site.root.output(), cast(total - x->zero * count, float32) * factor},
          {variance->output(), cast((squares * count - exact_total * exact_total) * (factor * factor), float32)}};
}

}  // namespace inferfuse::rules
