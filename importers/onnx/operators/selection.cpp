// Operators that sort, or whose results have a size that depends on the data.

#include <algorithm>

#include "graph/operators/compaction.h"
#include "graph/operators/scatter.h"
#include "graph/operators/sort.h"
#include "graph/operators/suppress.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

/// The [rank, count] coordinates of the true elements. Only their count is read.
Value locate_true(Call& call, Value mask) {
  if (element_count(mask.sizes()) == 0) return filled(call.graph(), DataType::int64, {mask.rank(), 0}, 0);
  const Value counts = apply(CountTrue(), {mask});
  const Value totals = call.keep(counts.sizes()[0].is(1) ? counts : running_sum(counts, 0));
  return apply(LocateTrue(call.read_size(slice(totals, 0, totals.sizes()[0] - 1, 1))), {mask, totals});
}

/// The row-major positions of the true elements.
Value true_positions(Call& call, Value mask) { return flatten(locate_true(call, flatten(mask))); }

/// For each number from 0 on, where it stands in `order`.
Value invert(Value order) {
  const Value numbers = iota(order.graph(), order.sizes()[0]);
  return apply(Scatter(Scatter::Kind::replace), {numbers, order, numbers});
}

Values lower_top_k(Call& call) {
  const std::int64_t axis = resolve_axis(call.integer("axis", -1), call.input(0).rank());
  const Value x = move_axis(call.input(0), axis, -1);
  const Sizes k = call.read_sizes("k", 1).value_or(Sizes());
  if (k.size() != 1 || k[0] < 0 || k[0] > x.sizes().back()) invalid("k must be from 0 to {}", x.sizes().back());
  const Value indices = apply(Sort(call.flag("largest", true), k[0]), {unsqueeze(x, x.rank())});
  const Sizes rows = joined(sizes(x, 0, x.rank() - 1), {1});
  const Value offsets = element_count(rows).is(1)
                            ? indices
                            : indices + reshape(iota(call.graph(), element_count(rows)), rows) * x.sizes().back();
  return {move_axis(gather(flatten(x), 0, offsets), -1, axis), move_axis(indices, -1, axis)};
}

/// The first input and the node's axis; without one, the flattened input.
std::pair<Value, std::int64_t> input_and_axis(const Call& call) {
  const Value x = call.input(0);
  if (!call.has("axis")) return {flatten(x), 0};
  return {x, resolve_axis(call.integer("axis"), x.rank())};
}

Value lower_compress(Call& call) {
  const auto [x, axis] = input_and_axis(call);
  return gather(x, axis, true_positions(call, cast(call.input_of_rank(1, 1), DataType::boolean)));
}

Values lower_unique(Call& call) {
  const auto [x, axis] = input_and_axis(call);
  const Size count = x.sizes()[axis];
  if (count == 0) return {x, iota(call.graph(), 0), iota(call.graph(), 0), iota(call.graph(), 0)};
  const Value keys = merge_axes(move_axis(x, axis, 0), 1, x.rank());
  const Value order = call.keep(apply(Sort(false, count), {keys}));
  const Value sorted = gather(keys, 0, order);
  const Value differs = !equal(slice(sorted, 0, 1, count - 1), slice(sorted, 0, 0, count - 1));
  const Value starts_run = call.keep(pad_axis(flatten(reduce(Reduce::Kind::max, differs, {1})), 0, 1, 0, 1));
  const Value starts = true_positions(call, starts_run);

  Value firsts = gather(order, 0, starts);
  Value counts = pad(starts, {-1}, {1}, integer_scalar(call.graph(), count)) - starts;
  Value inverse = gather(running_sum(cast(starts_run, DataType::int64), 0) - 1, 0, invert(order));
  if (!call.flag("sorted", true)) {
    const Value by_appearance = apply(Sort(false, firsts.sizes()[0]), {unsqueeze(firsts, 1)});
    firsts = gather(firsts, 0, by_appearance);
    counts = gather(counts, 0, by_appearance);
    inverse = gather(invert(by_appearance), 0, inverse);
  }
  return {gather(x, axis, firsts), firsts, inverse, counts};
}

/// torchvision's `nms` is exported so. Its kept boxes are a list already, and only their count must be found.
Value list_one_class(Call& call, Value kept) {
  const Size count = call.read_size(reduce(Reduce::Kind::sum, cast(less_equal(0, kept), DataType::int64), {0}));
  const Value zeros = filled(call.graph(), DataType::int64, {count}, 0);
  return stack({zeros, zeros, slice(kept, 0, 0, count)}, 1);
}

Value lower_non_max_suppression(Call& call) {
  Value boxes = call.input_of_rank(0, 3);
  if (call.flag("center_point_box")) {
    const Values centre_and_size = split(boxes, 2, {2, 2});
    boxes = concat({centre_and_size[0] - centre_and_size[1] * 0.5, centre_and_size[0] + centre_and_size[1] * 0.5}, 2);
  }
  // Exporters say "no limit" with the largest int64, which arithmetic on sizes could overflow.
  // The list's first rows hold at most as many of any class.
  const std::int64_t most = std::clamp<std::int64_t>(call.rows_wanted(), 1, 1LL << 40);
  const std::int64_t limit =
      std::clamp<std::int64_t>(call.has_input(2) ? call.read_integer(call.input(2)) : 0, 0, most);
  Values inputs{boxes, call.input(1), call.has_input(3) ? reshape(call.input(3), {}) : scalar_like(boxes, 0)};
  if (call.has_input(4)) inputs.push_back(reshape(call.input(4), {}));
  const Value kept = call.keep(inferfuse::apply(Suppress(smaller(limit, boxes.sizes()[1])), inputs));
  if ((kept.sizes()[0] * kept.sizes()[1]).is(1)) return list_one_class(call, flatten(kept));
  const Value places = locate_true(call, less_equal(0, kept));
  const Value image = pick(places, 0, 0);
  const Value category = pick(places, 0, 1);
  const Value offsets = (image * kept.sizes()[1] + category) * kept.sizes()[2] + pick(places, 0, 2);
  return stack({image, category, gather(flatten(kept), 0, offsets)}, 1);
}

}  // namespace

OperatorTable selection_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Compress", 2, "axis", lower_compress},
      {"NonMaxSuppression", 5, "center_point_box=0|1", lower_non_max_suppression},
      {"NonZero", 1, "", [](Call& c) { return locate_true(c, cast(c.input(0), DataType::boolean)); }},
      {"TopK", 2, "axis k largest sorted", lower_top_k},
      {"Unique", 1, "axis sorted", lower_unique},
  });
  return table;
}

}  // namespace inferfuse::importer
