// The products that read one quantised tensor, such as Q, K and V, each have scales and zero points of their own.
#include <algorithm>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/concat.h"
#include "graph/operators/matmul.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rescaling.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

/// `primitive` on the sums and `factor * numbers`. The factor, such as a dynamic scale, is the same for all columns.
struct RunTimeTerm {
  Primitive primitive;
  Value factor;
  std::vector<double> numbers;
};

bool is_same_for_columns(Value x) { return x.rank() == 0 || x.sizes().back().is(1); }

std::optional<RunTimeTerm> match_run_time_term(const Site& site, Value value) {
  const Primitive primitive = is_binary(*value.node, Primitive::sub) ? Primitive::sub : Primitive::mul;
  if (!is_binary(*value.node, primitive) || !site.may_join(*value.node) || value.element() != DataType::float32 ||
      value.node->input(0).sizes() != value.sizes())
    return std::nullopt;
  const Node& term = *value.node->input(1).node;
  if (const auto scaled = match_with_number(term, Primitive::mul); scaled && is_same_for_columns(scaled->variable))
    return RunTimeTerm{primitive, scaled->variable, std::vector(value.sizes().back().pin(), scaled->number)};
  if (!is_binary(term, Primitive::mul)) return std::nullopt;
  const int side = term.input(0).constant() != nullptr ? 0 : 1;
  if (term.input(side).constant() == nullptr || !is_same_for_columns(term.input(1 - side))) return std::nullopt;
  const auto numbers = numbers_along(term.input(side), value, value.rank() - 1);
  return numbers ? std::optional(RunTimeTerm{primitive, term.input(1 - side), *numbers}) : std::nullopt;
}

/// A quantised product with constant weights, and the work on its sums, whose result only views use.
struct QuantisedProjection {
  const Node* product;
  std::vector<RunTimeTerm> terms;
  Rescaling rest;

  bool is_sibling_of(const QuantisedProjection& other) const {
    const auto is_alike = [](const RunTimeTerm& a, const RunTimeTerm& b) {
      return a.primitive == b.primitive && a.factor == b.factor;
    };
    return product->input(0) == other.product->input(0) &&
           product->op()->attributes() == other.product->op()->attributes() &&
           product->input(1).element() == other.product->input(1).element() &&
           rest.result.element() == other.rest.result.element() && std::ranges::equal(terms, other.terms, is_alike) &&
           fit_side_by_side(std::array{rest, other.rest});
  }
};

/// Whether the model returns the value, be it rearranged or as a part. It then keeps its type, and so would its
/// siblings.
bool is_returned(Value value, int moves_left = 4) {
  return std::ranges::any_of(value.node->uses(), [&](const Use& use) {
    const bool moves = use.user->as<View>() != nullptr || use.user->as<Concat>() != nullptr;
    return value.graph().is_output(use) || (moves && moves_left > 0 && is_returned(use.user->output(), moves_left - 1));
  });
}

std::optional<QuantisedProjection> match_quantised_projection(const Site& site, Value result) {
  const auto is_view = [](const Use& use) { return use.user->as<View>() != nullptr; };
  if (result.node->as<Pointwise>() == nullptr || !std::ranges::all_of(result.node->uses(), is_view))
    return std::nullopt;
  // Each slice must be aligned, also if it is stored in 16 bits.
  const std::int64_t alignment = is_8_bit(result.element()) ? 16 : 8;
  if (result.rank() < 2 || !result.sizes().back().is_constant() || result.sizes().back() % alignment != 0)
    return std::nullopt;
  QuantisedProjection projection{nullptr, {}, Rescaling::ending_in(site, result, result.rank() - 1)};
  // The constants for a third rounding would be more operands than an epilogue takes.
  if (projection.rest.roundings() > 2) return std::nullopt;
  for (Value x = projection.rest.source; !projection.rest.is_shared && (x == result || site.can_absorb(x));
       x = x.node->input(0)) {
    if (x.node->as<MatMul>() != nullptr) {
      const Value weights = x.node->input(1);
      if (!is_quantised_product(*x.node) || weights.constant() == nullptr || weights.rank() != 2 || is_returned(result))
        break;
      projection.product = x.node;
      return projection;
    }
    const std::optional<RunTimeTerm> term = match_run_time_term(site, x);
    if (!term) break;
    projection.terms.insert(projection.terms.begin(), *term);
  }
  return std::nullopt;
}

/// The last of the pointwise nodes that follow one another from `node` on, each the only user of the one before.
Value end_of_epilogue(const Node* node) {
  while (node->uses().size() == 1 && node->uses()[0].user->as<Pointwise>() != nullptr) node = node->uses()[0].user;
  return node->output();
}

/// Whether the value is a quantised product's sums, or is made of those by moves and pointwise work.
bool is_made_of_sums(Value value) {
  constexpr int max_nodes = 64;
  const auto passes_on = [](const Node& node) {
    return node.as<Pointwise>() != nullptr || node.as<View>() != nullptr || node.as<Concat>() != nullptr;
  };
  for (int nodes = 0; nodes < max_nodes && passes_on(*value.node); ++nodes) {
    const Node& node = *value.node;
    value = node.input(node.input(0).constant() != nullptr ? node.inputs().size() - 1 : 0);
  }
  return is_quantised_product(*value.node);
}

}  // namespace

Patch merge_quantised_siblings(const Site& site) {
  // The driver meets the first of the siblings' results first, so the root comes before the users of all.
  const auto first = site.options.fuse ? match_quantised_projection(site, site.root.output()) : std::nullopt;
  if (!first) return {};
  const Value x = first->product->input(0);
  // Each slice carries the origins of all the siblings, which takes quadratic time and memory.
  constexpr std::size_t max_siblings = 128;
  if (x.node->uses().size() > max_siblings) return {};

  Values weights;
  std::vector<RunTimeTerm> terms;
  std::vector<Rescaling> parts;
  for (const Use& use : x.node->uses()) {
    if (!is_quantised_product(*use.user)) continue;
    const auto sibling = match_quantised_projection(site, end_of_epilogue(use.user));
    if (!sibling || sibling->product != use.user || !sibling->is_sibling_of(*first)) continue;
    weights.push_back(use.user->input(1));
    parts.push_back(sibling->rest);
    for (std::size_t i = 0; i < terms.size(); ++i)
      std::ranges::copy(sibling->terms[i].numbers, std::back_inserter(terms[i].numbers));
    if (terms.empty()) terms = sibling->terms;
  }
  if (parts.size() < 2) return {};

  Value sums = x.graph().add(first->product->op(), {x, concat(weights, 1)})[0];
  const std::int64_t axis = sums.rank() - 1;
  for (const auto& [primitive, factor, numbers] : terms)
    sums = pointwise(primitive, {sums, factor * constant_along(numbers, sums, axis)});
  const Value merged = side_by_side(parts, sums, axis, site.root.output().element());
  Patch patch;
  Size start = 0;
  for (const Rescaling& part : parts) {
    patch.emplace_back(part.result, slice(merged, axis, start, part.result.sizes()[axis]));
    start = start + part.result.sizes()[axis];
  }
  return patch;
}

Patch invert_scales(const Site& site) {
  const auto divided = match_with_constant(site.root, Primitive::div);
  if (!divided || divided->variable != site.root.input(0) || site.root.output().element() != DataType::float32 ||
      site.root.uses().size() != 1 || !is_unary(*site.root.uses()[0].user, Primitive::round) || !site.options.fuse ||
      !is_made_of_sums(divided->variable))
    return {};
  const Value x = divided->variable;
  const auto scaled = site.can_absorb(x) ? match_with_constant(*x.node, Primitive::mul) : std::nullopt;
  const bool joins = scaled && scaled->constant.sizes() == divided->constant.sizes();
  const Value factors = joins ? scaled->constant / divided->constant : 1 / divided->constant;
  const auto is_normal = [](double factor) { return std::isnormal(static_cast<float>(factor)); };
  if (!std::ranges::all_of(to_doubles(factors.constant()->value()), is_normal)) return {};
  return site.replace_with((joins ? scaled->variable : x) * factors);
}

}  // namespace inferfuse::rules
