// A quantisation that follows a move would take a launch of its own. These rules put it before the move, where it is
// part of an epilogue or of a constant.
#include <algorithm>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/concat.h"
#include "graph/operators/gather.h"
#include "graph/operators/pool.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// The integers, if the use is the first step of a quantisation and serves nothing else.
std::optional<Value> quantised_by(const Use& use) {
  constexpr int max_nodes = 4;
  const Node* node = use.user;
  for (int nodes = 0; nodes < max_nodes && node->as<Pointwise>() != nullptr; ++nodes) {
    if (const auto q = match_quantising(node->output()); q && q->floats == use.value()) return node->output();
    if (node->uses().size() != 1) break;
    node = node->uses()[0].user;
  }
  return std::nullopt;
}

/// Collects the quantisations of `x`, and of whatever is picked from it. Returns whether nothing else uses those.
bool find_quantisations(Value x, Values& found, int& visits_left) {
  const auto is_constant = [](Value table) { return table.constant() != nullptr; };
  return std::ranges::all_of(x.node->uses(), [&](const Use& use) {
    if (visits_left-- <= 0) return false;
    if (const std::optional<Value> integers = quantised_by(use)) {
      found.push_back(*integers);
      return true;
    }
    const Node& user = *use.user;
    return user.op() && picks(user) && std::all_of(user.inputs().begin() + 1, user.inputs().end(), is_constant) &&
           find_quantisations(user.output(), found, visits_left);
  });
}

/// Picks from `integers` what is picked from `x`, and lets that replace the quantisations.
void pick_alike(Value x, Value integers, Patch& patch) {
  Graph& graph = x.graph();
  for (const Use& use : x.node->uses()) {
    if (const std::optional<Value> old = quantised_by(use)) {
      patch.emplace_back(*old, integers);
      continue;
    }
    Values inputs{integers};
    for (const Value table : std::span(use.user->inputs()).subspan(1))
      inputs.push_back(graph.add_constant(*table.constant()));
    pick_alike(use.user->output(), graph.add(use.user->op(), inputs)[0], patch);
  }
}

/// Whether pointwise work on the value can join the work on each of its parts, of which there are several.
bool ends_in_pointwise_parts(const Site& site, Value x, bool is_part, int& visits_left) {
  const Node& node = *x.node;
  if (visits_left-- <= 0 || !site.can_absorb(x) || node.uses().size() > 1) return false;
  if (node.as<Pointwise>() != nullptr) return is_part;
  if (node.as<Concat>() == nullptr && node.as<Reshape>() == nullptr && node.as<Transpose>() == nullptr) return false;
  return std::ranges::all_of(node.inputs(), [&](Value input) {
    return ends_in_pointwise_parts(site, input, is_part || node.as<Concat>() != nullptr, visits_left);
  });
}

Value apply_to_parts(const OperatorPtr& work, Value x) {
  if (x.node->as<Pointwise>() != nullptr) return x.graph().add(work, {x})[0];
  Values inputs = x.node->inputs();
  for (Value& input : inputs) input = apply_to_parts(work, input);
  return x.graph().add(x.node->op(), inputs)[0];
}

}  // namespace

Patch quantise_before_branches(const Site& site) {
  const Value x = site.root.output();
  if (!site.options.fuse || x.element() != DataType::float32 || site.root.outputs().size() > 1) return {};
  Values found;
  int visits_left = 32;
  if (!find_quantisations(x, found, visits_left)) return {};
  // A single quantisation can be the epilogue of a pool, but that would read floats.
  const bool is_pooled = site.root.as<Pointwise>() != nullptr && site.root.uses()[0].user->as<Pool>() != nullptr;
  if (found.size() < (is_pooled ? 1 : 2)) return {};
  const std::optional<Quantising> q = match_quantising(found[0]);
  const auto is_alike = [&](Value integers) {
    const std::optional<Quantising> other = match_quantising(integers);
    return other && other->scale == q->scale && other->zero == q->zero && integers.element() == found[0].element();
  };
  // A negative scale would turn a pool's maximum into a minimum.
  if (!q || !(q->scale > 0) || !std::ranges::all_of(found, is_alike)) return {};
  Patch patch;
  pick_alike(x, q->applied_to(computed_again(site), found[0].element()), patch);
  return patch;
}

Patch quantise_table(const Site& site) {
  const std::optional<Quantising> q = match_quantising(site.root.output());
  const Gather* gather = q ? site.absorb<Gather>(q->floats) : nullptr;
  if (!q || gather == nullptr) return {};
  const Value table = q->floats.node->input(0);
  if (table.constant() == nullptr || table.node->uses().size() > 1) return {};
  return site.replace_with(
      apply(*gather, {q->applied_to(table, site.root.output().element()), q->floats.node->input(1)}));
}

Patch requantise_before_concat(const Site& site) {
  if (site.root.as<Pointwise>() == nullptr || site.root.inputs().size() != 1 || !is_8_bit(site.root.input(0).element()))
    return {};
  int visits_left = 32;
  if (!ends_in_pointwise_parts(site, site.root.input(0), false, visits_left)) return {};
  return site.replace_with(apply_to_parts(site.root.op(), site.root.input(0)));
}

}  // namespace inferfuse::rules
