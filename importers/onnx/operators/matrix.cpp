#include "importers/onnx/operators/matrix.h"

#include "graph/operators/scatter.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/einsum.h"
#include "importers/onnx/operators/indexing.h"

namespace inferfuse::importer {
namespace {

/// Gaussian elimination with partial pivoting, one column at a time.
Value lower_det(Call& call) {
  Value a = widen(call.floats(0));
  const std::int64_t rows = resolve_axis(-2, a.rank());
  const std::int64_t columns = rows + 1;
  if (a.sizes()[rows] != a.sizes()[columns]) invalid("the matrices must be square");
  check_trip_count(a.sizes()[rows].pin());
  const Sizes batch = sizes(a, 0, rows);
  Value determinant = filled(call.graph(), a.element(), joined(batch, {1, 1}), 1);
  for (std::int64_t size = a.sizes()[rows].pin(); size > 0; --size) {
    const Value best = arg_extreme(Reduce::Kind::max, abs(slice(a, columns, 0, 1)), rows);
    const Value is_best = equal(positions(a, rows), best);
    const Values pivot = split(sum(where(is_best, a, 0), {rows}), columns, {1, size - 1});
    const Value others = slice(where(is_best, slice(a, rows, 0, 1), a), rows, 1, size - 1);
    const Values rest = split(others, columns, {1, size - 1});
    determinant = determinant * where(equal(best, 0), pivot[0], -pivot[0]);
    a = rest[1] - where(equal(pivot[0], 0), 0, rest[0] / pivot[0]) * pivot[1];
  }
  return cast(reshape(determinant, batch), call.input(0).element());
}

/// Row i is `x[sources[i]]` times `weights[groups[i]]`. The rows of each group are packed into tiles, which one batched
/// product multiplies. There are at most twice as many tiles as groups, and half of their rows or more are used.
Value multiply_by_groups(Value x, Value sources, Value weights, Value groups) {
  Graph& graph = x.graph();
  const std::int64_t rows = groups.shape()[0];
  const std::int64_t group_count = weights.shape()[0];
  const std::int64_t height = ceil_div(rows, group_count);
  const auto multiply = [&](Value tile_sources, Value tile_groups) {
    const Value tiles = gather(x, 0, reshape(tile_sources, {tile_groups.sizes()[0], height}));
    return merge_axes(matmul(tiles, gather(weights, 0, tile_groups)), 0, 2);
  };
  if (height == 1) return multiply(sources, groups);

  const Value is_member = equal(unsqueeze(groups, 1), iota(graph, group_count));
  const Value members_so_far = running_sum(cast(is_member, DataType::int64), 0);
  const Value tiles = (pick(members_so_far, 0, rows - 1) + (height - 1)) / height;
  const Value first_row = (running_sum(tiles, 0) - tiles) * height;
  const Value places = flatten(sum(where(is_member, first_row + members_so_far - 1, 0), {1}));
  const auto spread = [&](std::int64_t size, Value indices, Value values) {
    return apply(Scatter(Scatter::Kind::replace), {filled(graph, DataType::int64, {size}, 0), indices, values});
  };
  const std::int64_t most_tiles = (rows + group_count * (height - 1)) / height;
  return gather(multiply(spread(most_tiles * height, places, sources), spread(most_tiles, places / height, groups)), 0,
                places);
}

Value lower_grouped_matmul(Call& call) {
  const Value x = call.input_of_rank(0, 2);
  const Value weights = call.flag("transB") ? swap_last_axes(call.input_of_rank(1, 3)) : call.input_of_rank(1, 3);
  const Value choices = call.input_of_rank(2, 2);
  const std::int64_t group_count = weights.shape()[0];
  const Sizes shape{x.sizes()[0], choices.sizes()[1], weights.sizes()[2]};
  expect_shape(choices, {shape[0], shape[1]}, "group_indices");
  if (element_count(shape) == 0) return filled(call.graph(), x.element(), shape, 0);
  if (group_count == 0) invalid("there is no group to choose");
  const Value groups = checked_indices(flatten(choices), group_count);
  Value y = multiply_by_groups(x, positions(groups, 0) / shape[1], weights, groups);
  if (call.has_input(3)) y = y + gather(expect_shape(call.input(3), {group_count, shape[2]}, "the bias"), 0, groups);
  return reshape(y, shape);
}

}  // namespace

Value lower_gemm(Call& call) {
  const Value a = call.opset() < 29 ? call.input_of_rank(0, 2) : call.input(0);
  const Value b = call.input_of_rank(1, 2);
  const Value product =
      matmul(call.flag("transA") && a.rank() > 1 ? swap_last_axes(a) : a, call.flag("transB") ? swap_last_axes(b) : b);
  const Value y = scaled(product, call.real("alpha", 1));
  const float beta = call.real("beta", 1);
  if (!call.has_input(2) || beta == 0) return y;
  return expect_shape(y + scaled(call.input(2), beta), y.sizes(), "the product plus C");
}

OperatorTable matrix_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Det", 1, "", lower_det},
      {"Einsum", any_number, "equation", [](Call& c) { return einsum(c.text("equation"), c.inputs()); }},
      {"Gemm", 3, "alpha beta broadcast transA transB", lower_gemm},
      {"GroupedMatMul", 4, "transB", lower_grouped_matmul},
      {"MatMul", 2, "", [](Call& c) { return matmul(c.input(0), c.input(1)); }},
  });
  return table;
}

}  // namespace inferfuse::importer
