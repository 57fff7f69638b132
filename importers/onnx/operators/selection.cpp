// Operators that sort, or whose results have a size that depends on the data.

#include <algorithm>

#include "graph/operators/sort.h"
#include "graph/operators/suppress.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/indexing.h"

namespace inferfuse::importer {
namespace {

/// The order of the elements along the last axis.
Value argsort(Value x, bool descending = false) { return apply(Sort(descending), {unsqueeze(x, x.rank())}); }

/// The row-major positions of the true elements. Only their count is read.
Value true_positions(Call& call, Value mask) {
  const Value flat = flatten(mask);
  return slice(argsort(flat, true), 0, 0, call.read_size(sum(cast(flat, DataType::int64), {0})));
}

/// The coordinates along `axis` of row-major positions in `x`.
Value coordinates(Value offsets, Value x, std::int64_t axis) {
  return pointwise(Primitive::rem, {offsets / size_like(offsets, element_count(sizes(x, axis + 1, x.rank()))),
                                    size_like(offsets, x.sizes()[axis])});
}

Values lower_top_k(Call& call) {
  const std::int64_t axis = resolve_axis(call.integer("axis", -1), call.input(0).rank());
  const Value x = move_axis(call.input(0), axis, -1);
  const Sizes k = call.read_sizes("k", 1).value_or(Sizes());
  if (k.size() != 1 || k[0] < 0 || k[0] > x.sizes().back()) invalid("k must be from 0 to {}", x.sizes().back());
  const Value indices = slice(argsort(x, call.flag("largest", true)), x.rank() - 1, 0, k[0]);
  return {move_axis(gather_along(x, x.rank() - 1, indices), -1, axis), move_axis(indices, -1, axis)};
}

Value lower_non_zero(Call& call) {
  const Value x = call.input(0);
  const Value offsets = true_positions(call, cast(x, DataType::boolean));
  if (x.rank() == 0) return filled(call.graph(), DataType::int64, {0, offsets.sizes()[0]}, 0);
  Values rows;
  for (const std::int64_t axis : all_axes(x.rank())) rows.push_back(coordinates(offsets, x, axis));
  return stack(rows, 0);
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
  const std::int64_t count = x.sizes()[axis].pin();
  if (count == 0) return {x, iota(call.graph(), 0), iota(call.graph(), 0), iota(call.graph(), 0)};
  const Value keys = merge_axes(move_axis(x, axis, 0), 1, x.rank());
  const Value order = apply(Sort(false), {keys});
  const Value sorted = gather(keys, 0, order);
  const Value differs = !equal(slice(sorted, 0, 1, count - 1), slice(sorted, 0, 0, count - 1));
  const Value starts_run = pad_axis(flatten(reduce(Reduce::Kind::max, differs, {1})), 0, 1, 0, 1);
  const Value starts = true_positions(call, starts_run);

  Value firsts = gather(order, 0, starts);
  Value counts = pad_axis(starts, 0, -1, 1, static_cast<double>(count)) - starts;
  Value inverse = gather(running_total(Primitive::add, cast(starts_run, DataType::int64), 0) - 1, 0, argsort(order));
  if (!call.flag("sorted", true)) {
    const Value by_appearance = argsort(firsts);
    firsts = gather(firsts, 0, by_appearance);
    counts = gather(counts, 0, by_appearance);
    inverse = gather(argsort(by_appearance), 0, inverse);
  }
  return {gather(x, axis, firsts), firsts, inverse, counts};
}

Value lower_non_max_suppression(Call& call) {
  Value boxes = call.input_of_rank(0, 3);
  if (call.flag("center_point_box")) {
    const Values centre_and_size = split(boxes, 2, {2, 2});
    boxes = concat({centre_and_size[0] - centre_and_size[1] * 0.5, centre_and_size[0] + centre_and_size[1] * 0.5}, 2);
  }
  const std::int64_t limit = call.has_input(2) ? call.read_integer(call.input(2)) : 0;
  Values inputs{boxes, call.input(1), call.has_input(3) ? reshape(call.input(3), {}) : scalar_like(boxes, 0)};
  if (call.has_input(4)) inputs.push_back(reshape(call.input(4), {}));
  const Value kept = inferfuse::apply(Suppress(std::clamp<Size>(limit, 0, boxes.sizes()[1]).pin()), inputs);
  const Value offsets = true_positions(call, less_equal(0, kept));
  return stack({coordinates(offsets, kept, 0), coordinates(offsets, kept, 1), gather(flatten(kept), 0, offsets)}, 1);
}

}  // namespace

OperatorTable selection_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Compress", 2, "axis", lower_compress},
      {"NonMaxSuppression", 5, "center_point_box=0|1", lower_non_max_suppression},
      {"NonZero", 1, "", lower_non_zero},
      {"TopK", 2, "axis k largest sorted", lower_top_k},
      {"Unique", 1, "axis sorted", lower_unique},
  });
  return table;
}

}  // namespace inferfuse::importer
