#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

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

}  // namespace

OperatorTable matrix_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Gemm", 3, "alpha beta broadcast transA transB", lower_gemm},
      {"MatMul", 2, "", [](Call& c) { return matmul(c.input(0), c.input(1)); }},
  });
  return table;
}

}  // namespace inferfuse::importer
