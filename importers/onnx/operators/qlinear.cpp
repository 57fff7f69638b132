// What ONNX Runtime's quantiser writes in its QOperator format, beside ONNX's own QLinearConv and QLinearMatMul. Most
// are a float operator between a dequantisation and a quantisation, just as the QDQ format has it.

#include "graph/operators/softmax.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/activation.h"
#include "importers/onnx/operators/pooling.h"
#include "importers/onnx/operators/quantization.h"

namespace inferfuse::importer {
namespace {

/// An input that its scale and its zero point follow.
Value real_operand(const Call& call, std::size_t index) {
  return dequantize(call, call.input(index), index + 1, index + 2);
}

/// Quantises by input `scale` and the zero point after it. Without one, the type is that of the first input.
Value quantised(const Call& call, Value y, std::size_t scale) {
  const Value zero_point =
      call.has_input(scale + 1) ? reshape(call.input(scale + 1), {}) : scalar_like(call.input(0), 0);
  return quantize(y / cast(reshape(call.floats(scale), {}), DataType::float32), zero_point);
}

Value lower_quantised_concat(Call& call) {
  Values parts{real_operand(call, 2)};
  for (std::size_t index = 5; index < call.input_count(); index += 3) parts.push_back(real_operand(call, index));
  const std::int64_t axis = resolve_axis(call.integer("axis"), parts[0].rank());
  // Parts that are quantised first can be written straight into their places.
  for (Value& part : parts) part = quantised(call, part, 0);
  return concat(parts, axis);
}

Value lower_global_average_pool(Call& call) {
  const Value x = expect_channels(real_operand(call, 0));
  return quantised(call, reduce(Reduce::Kind::mean, x, axes_from(2, x.rank())), 3);
}

Value lower_softmax(Call& call) {
  const Value x = real_operand(call, 0);
  const std::int64_t axis = resolve_axis(call.integer("axis", -1), x.rank());
  return quantised(call, apply(Softmax(call.integer("opset") < 13 ? axes_from(axis, x.rank()) : Axes{axis}), {x}), 3);
}

Value lower_quantised_gemm(Call& call) {
  const auto matrix = [&](std::size_t index, std::string_view flag) {
    return call.flag(flag) ? swap_last_axes(call.input_of_rank(index, 2)) : call.input_of_rank(index, 2);
  };
  Value sums = integer_matmul(call, matrix(0, "transA"), 2, matrix(3, "transB"), 5);
  if (call.has_input(6)) sums = expect_shape(sums + call.input(6), sums.sizes(), "the product plus C");
  const Value scale =
      scaled(reshape(call.floats(1), {}), call.real("alpha", 1)) * matrix_parameter(call.floats(4), sums, 1);
  if (!call.has_input(8)) return cast(sums, DataType::float32) * scale;
  return quantize(cast(sums, DataType::float32) * (scale / reshape(call.floats(7), {})), reshape(call.input(8), {}));
}

}  // namespace

OperatorTable qlinear_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"com.microsoft.QGemm", 9, "alpha transA transB", lower_quantised_gemm},
      {"com.microsoft.QLinearAdd", 8, "",
       [](Call& c) { return quantised(c, real_operand(c, 0) + real_operand(c, 3), 6); }},
      {"com.microsoft.QLinearAveragePool", 5,
       "auto_pad ceil_mode channels_last=0 count_include_pad kernel_shape pads strides",
       [](Call& c) { return quantised(c, qlinear_average_pool(c, real_operand(c, 0)), 3); }},
      {"com.microsoft.QLinearConcat", any_number, "axis", lower_quantised_concat},
      {"com.microsoft.QLinearGlobalAveragePool", 5, "channels_last=0", lower_global_average_pool},
      {"com.microsoft.QLinearLeakyRelu", 5, "alpha",
       [](Call& c) { return quantised(c, leaky_relu(real_operand(c, 0), c.real("alpha", 0.01F)), 3); }},
      {"com.microsoft.QLinearMul", 8, "",
       [](Call& c) { return quantised(c, real_operand(c, 0) * real_operand(c, 3), 6); }},
      {"com.microsoft.QLinearSigmoid", 5, "", [](Call& c) { return quantised(c, sigmoid(real_operand(c, 0)), 3); }},
      {"com.microsoft.QLinearSoftmax", 5, "axis opset", lower_softmax},
      {"com.microsoft.QLinearWhere", 9, "",
       [](Call& c) { return quantised(c, where(c.input(0), real_operand(c, 1), real_operand(c, 4)), 7); }},
  });
  return table;
}

}  // namespace inferfuse::importer
