#include "importers/onnx/operators/matrix.h"

#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/einsum.h"

namespace inferfuse::importer {
namespace {

/// Gaussian elimination with partial pivoting, one column at a time.
Value lower_det(Call& call) {
  Value a = widen(call.floats(0));
  const std::int64_t rows = resolve_axis(-2, a.rank());
  const std::int64_t columns = rows + 1;
  if (a.shape()[rows] != a.shape()[columns]) invalid("the matrices must be square");
  check_trip_count(a.shape()[rows]);
  const Shape batch = sizes(a, 0, rows);
  Value determinant = filled(call.graph(), a.element(), joined(batch, {1, 1}), 1);
  for (std::int64_t size = a.shape()[rows]; size > 0; --size) {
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

}  // namespace

Value lower_gemm(Call& call) {
  const Value a = call.input_of_rank(0, 2);
  const Value b = call.input_of_rank(1, 2);
  const Value product =
      matmul(call.flag("transA") ? swap_last_axes(a) : a, call.flag("transB") ? swap_last_axes(b) : b);
  const Value y = scaled(product, call.real("alpha", 1));
  const float beta = call.real("beta", 1);
  if (!call.has_input(2) || beta == 0) return y;
  return expect_shape(y + scaled(call.input(2), beta), y.shape(), "the product plus C");
}

OperatorTable matrix_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Det", 1, "", lower_det},
      {"Einsum", any_number, "equation", [](Call& c) { return einsum(c.text("equation"), c.inputs()); }},
      {"Gemm", 3, "alpha beta broadcast transA transB", lower_gemm},
      {"MatMul", 2, "", [](Call& c) { return matmul(c.input(0), c.input(1)); }},
  });
  return table;
}

}  // namespace inferfuse::importer
