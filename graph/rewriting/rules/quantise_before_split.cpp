// The parts of a split tensor, such as Q, K and V, may each have a scale of their own. They are quantised all at once,
// where that can be an epilogue.
#include <algorithm>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/matmul.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rescaling.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

using enum DataType;

/// What is done with one slice of a tensor, with the views moved behind the pointwise work.
struct SplitPart {
  std::int64_t start;
  Rescaling work;
  std::vector<OperatorPtr> views;
  /// What those give in the graph.
  Value result;
};

/// The longest quantisation that is all that is done with `slice`, but for views: to 8 bits, or to the whole numbers
/// that a product takes. It is written again as work on the same slice of `whole`.
std::optional<SplitPart> only_quantisation(const Site& site, const Node& slice, Value whole) {
  constexpr int max_nodes = 32;
  Graph& graph = whole.graph();
  const Slice& run = *slice.as<Slice>();
  const Value source = graph.add(slice.op(), {whole})[0];
  std::optional<SplitPart> longest;
  std::vector<OperatorPtr> views;
  Value x = source;
  const Node* node = &slice;
  for (int nodes = 0; nodes < max_nodes && node->uses().size() == 1; ++nodes) {
    const Value before = node->output();
    node = node->uses()[0].user;
    if (is_reversible_view(*node)) {
      views.push_back(node->op());
      continue;
    }
    // A constant would have to be rearranged to come before the views.
    const auto can_move = [&](Value input) {
      return input == before || (input.constant() != nullptr && views.empty());
    };
    if (node->as<Pointwise>() == nullptr || !site.may_join(*node) || !std::ranges::all_of(node->inputs(), can_move))
      break;
    Values operands = node->inputs();
    for (Value& operand : operands) operand = operand == before ? x : graph.add_constant(*operand.constant());
    x = graph.add(node->op(), operands)[0];
    const auto is_product = [](const Use& use) { return use.user->as<MatMul>() != nullptr; };
    if (size_of(x.element()) > 2 && !std::ranges::all_of(node->uses(), is_product)) continue;
    const Rescaling work = Rescaling::ending_in(site, x, run.axis);
    if (work.source != source || (work.roundings() == 0 && !is_8_bit(source.element()))) break;
    longest = {run.start.pin(), work, views, node->output()};
  }
  return longest;
}

/// Whether pointwise work on the value can join the work that computes it.
bool is_pointwise_behind_views(const Site& site, Value x) {
  constexpr int max_views = 4;
  for (int views = 0; views < max_views && is_reversible_view(*x.node) && site.can_absorb(x.node->input(0)); ++views)
    x = x.node->input(0);
  return x.node->as<Pointwise>() != nullptr;
}

}  // namespace

Patch quantise_before_split(const Site& site) {
  const auto* first = site.options.fuse ? site.root.uses()[0].user->as<Slice>() : nullptr;
  const DataType stored = site.root.output().element();
  if (first == nullptr || (stored != float32 && !is_8_bit(stored)) ||
      !is_pointwise_behind_views(site, site.root.output()))
    return {};
  const std::int64_t axis = first->axis;
  const Value whole = computed_again(site);
  std::vector<SplitPart> parts;
  for (const Use& use : site.root.uses()) {
    const auto part = fixed_run(*use.user, axis) != nullptr ? only_quantisation(site, *use.user, whole) : std::nullopt;
    if (!part) return {};
    parts.push_back(*part);
  }
  std::ranges::sort(parts, {}, &SplitPart::start);
  std::vector<Rescaling> work;
  std::int64_t end = 0;
  for (const SplitPart& part : parts) {
    if (part.start != end) return {};
    end += part.work.source.sizes()[axis].pin();
    work.push_back(part.work);
  }
  const auto count_of = [&](DataType type) {
    return std::ranges::count(parts, type, [](const SplitPart& part) { return part.result.element(); });
  };
  const DataType first_type = parts[0].result.element();
  const bool are_alike = count_of(first_type) == std::ssize(parts);
  if (!whole.sizes()[axis].is(end) || (!are_alike && count_of(float32) > 0)) return {};

  const Value quantised = side_by_side(work, whole, axis, are_alike ? first_type : float16);
  Patch patch;
  for (const SplitPart& part : parts) {
    Value result = slice(quantised, axis, part.start, part.work.source.sizes()[axis]);
    // With the rounding, which changes nothing, this is a quantisation that others can join.
    if (result.element() != part.result.element())
      result = cast(pointwise(Primitive::round, {cast(result, float32)}), part.result.element());
    for (const OperatorPtr& view : part.views) result = result.graph().add(view, {result})[0];
    patch.emplace_back(part.result, result);
  }
  return patch;
}

}  // namespace inferfuse::rules
