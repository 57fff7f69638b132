// Dynamic quantisation takes the minimum and the maximum of every tensor that it rounds.
#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/extremes.h"
#include "graph/operators/reduce.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

bool reduces(const Node& node, Reduce::Kind kind) {
  return node.as<Reduce>() != nullptr && node.as<Reduce>()->kind == kind;
}

/// The bound of all of its input that `first` gives, alone or with a second reduction.
std::optional<Value> match_bound(const Site& site, const Node& first, Reduce::Kind kind) {
  if (!reduces(first, kind) || !site.may_join(first)) return std::nullopt;
  const Node* next = first.uses().size() == 1 ? first.uses()[0].user : nullptr;
  const Value bound = (next != nullptr && reduces(*next, kind) && site.may_join(*next) ? next : &first)->output();
  const bool is_one_number = std::ranges::all_of(bound.sizes(), [](const Size& size) { return size.is(1); });
  return is_one_number ? std::optional(bound) : std::nullopt;
}

}  // namespace

Patch find_extremes(const Site& site) {
  using enum Reduce::Kind;
  const bool is_least = reduces(site.root, min);
  const std::optional<Value> own = match_bound(site, site.root, is_least ? min : max);
  if (!own || own->element() != DataType::float32) return {};
  const Value x = site.root.input(0);
  for (const Use& use : x.node->uses()) {
    if (use.value() != x || use.user->serial() < site.root.serial()) continue;
    const std::optional<Value> other = match_bound(site, *use.user, is_least ? max : min);
    if (!other) continue;
    const Value both = apply(Extremes(), {x});
    const auto end = [&](Value bound, bool least) {
      return std::pair(bound, reshape(slice(both, 0, least ? 0 : 1, 1), bound.sizes()));
    };
    return {end(*own, is_least), end(*other, !is_least)};
  }
  return {};
}

}  // namespace inferfuse::rules
