#include "importers/onnx/operators/quantization.h"

#include <algorithm>
#include <cmath>

#include "graph/operators/conv.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/convolution.h"
#include "importers/onnx/operators/narrow.h"
#include "importers/onnx/operators/weight_only.h"
#include "importers/onnx/operators/window.h"

namespace inferfuse::importer {
namespace {

Value to_float(Value x) { return cast(x, DataType::float32); }

/// A scale or zero point for all of `x`, or for each position along `axis`, shaped to broadcast to `x`.
Value per_axis(Value parameter, Value x, std::int64_t axis) {
  if (element_count(parameter.sizes()) == 1) return reshape(parameter, {});
  axis = resolve_axis(axis, x.rank());
  return along(expect_shape(parameter, {x.sizes()[axis]}, "a scale or zero point"), axis, x.rank());
}

/// Input `index` of QuantizeLinear or DequantizeLinear, shaped to broadcast to the first.
Value linear_parameter(const Call& call, std::size_t index) {
  const Value x = call.input(0);
  const std::int64_t block = call.integer("block_size", 0);
  if (block == 0) return per_axis(call.input(index), x, call.integer("axis", 1));
  if (block < 0) invalid("block_size is negative");
  return for_each_in_block(call.input(index), x, resolve_axis(call.integer("axis", 1), x.rank()), block);
}

Value lower_quantize_linear(Call& call) {
  const Value scale = linear_parameter(call, 1);
  const NarrowType* narrow = narrow_type(call, "output_dtype");
  const DataType type = narrow != nullptr
                            ? narrow->holder
                            : call.type("output_dtype", call.has_input(2) ? call.input(2).element() : DataType::uint8);
  const Value zero_point = call.has_input(2) ? linear_parameter(call, 2) : filled(call.graph(), type, {}, 0);
  if (zero_point.element() != type || (call.has_input(2) && narrow != narrow_type(call)))
    invalid("output_dtype is not the zero point's type");
  // The quotient is rounded to this type before it is rounded to an integer.
  const DataType precision = call.type("precision", scale.element());
  const Value quotient = widen(cast(call.input(0), precision)) / widen(cast(scale, precision));
  const Value steps = widen(cast(quotient, precision));
  // ONNX gives NaN no integer, and the quickest one differs among kernels. ONNX Runtime takes the lowest.
  if (narrow == nullptr) return quantize(call.meets_nan() ? where(is_nan(steps), -HUGE_VAL, steps) : steps, zero_point);
  const Value zero = cast(zero_point, steps.element());
  if (is_floating(type)) return round_to_narrow(steps + zero, *narrow, call.flag("saturate", true));
  return cast(clamp(round(steps) + zero, narrow->lowest, narrow->highest), type);
}

Value lower_dequantize_linear(Call& call) {
  if (const std::optional<Value> packed = dequantize_packed_matrix(call)) return *packed;
  Value steps = to_float(call.input(0));
  if (call.has_input(2)) steps = steps - to_float(linear_parameter(call, 2));
  return cast(steps * to_float(linear_parameter(call, 1)), call.type("output_dtype", call.floats(1).element()));
}

/// The quantised tensor, its scale and its zero point.
Values quantize_dynamically(Value x) {
  // Bounds of the rows or planes come first, which many threads can find at once.
  const Axes inner = axes_from(std::clamp<std::int64_t>(x.rank() - 1, 0, 2), x.rank());
  const auto bound = [&](Reduce::Kind kind) {
    return reshape(reduce(kind, reduce(kind, x, inner), all_axes(x.rank())), {});
  };
  const Value low = min(bound(Reduce::Kind::min), 0);
  const Value high = max(bound(Reduce::Kind::max), 0);
  const Value scale = where(equal(low, high), 1, (high - low) / 255);
  const Value zero_point = cast(round(-low / scale), DataType::uint8);
  return {quantize(x / scale, zero_point), scale, zero_point};
}

std::optional<Value> optional_input(const Call& call, std::size_t index) {
  return call.has_input(index) ? std::optional(call.input(index)) : std::nullopt;
}

Value multiply_centred(Value a, std::optional<Value> a_zero, Value b, std::optional<Value> b_zero) {
  const auto centred = [](Value x, std::optional<Value> zero, std::int64_t axis) {
    const Value wide = cast(x, DataType::int32);
    return zero ? wide - cast(matrix_parameter(*zero, x, axis), DataType::int32) : wide;
  };
  return matmul(centred(a, a_zero, -2), centred(b, b_zero, -1));
}

Value lower_matmul_integer(Call& call) { return integer_matmul(call, call.input(0), 2, call.input(1), 3); }

Value lower_qlinear_matmul(Call& call) {
  const Value sums = multiply_centred(call.input(0), call.input(2), call.input(3), call.input(5));
  const auto scale = [&](std::size_t index, std::int64_t axis) {
    return to_float(matrix_parameter(call.input(index), sums, axis));
  };
  return quantize(to_float(sums) * (scale(1, -2) * scale(4, -1) / scale(6, -2)),
                  matrix_parameter(call.input(7), sums, -2));
}

/// Conv takes only floats, and only float64 holds every int32 sum.
Value integer_conv(const Call& call, Value x, std::optional<Value> x_zero, Value weights,
                   std::optional<Value> weight_zero) {
  const auto centred = [](Value values, std::optional<Value> zero, std::int64_t axis) {
    return zero ? widen(values) - widen(per_axis(*zero, values, axis)) : widen(values);
  };
  const Value filters = centred(weights, weight_zero, 0);
  // A copy that pads must hold the integers, or no rule would find them.
  if (!x_zero || element_count(x_zero->sizes()) == 1) {
    const Shape kernel = read_kernel(call, weights);
    const Term filler = x_zero ? Term(cast(reshape(*x_zero, {}), x.element())) : Term(0.0);
    if (const std::optional<Value> padded = pad_outside_window(call, kernel, x, filler)) {
      const Conv conv(read_explicit_window(call, kernel), call.integer("group", 1));
      return cast(apply(conv, {centred(*padded, x_zero, 1), filters}), DataType::int32);
    }
  }
  return cast(convolve(call, centred(x, x_zero, 1), filters), DataType::int32);
}

Value lower_conv_integer(Call& call) {
  return integer_conv(call, call.input(0), optional_input(call, 2), call.input(1), optional_input(call, 3));
}

Value lower_qlinear_conv(Call& call) {
  const Value sums =
      add_channel_bias(call, integer_conv(call, call.input(0), call.input(2), call.input(3), call.input(5)), 8);
  const Value scale = reshape(call.input(1), {}) * per_axis(call.input(4), sums, 1) / reshape(call.input(6), {});
  return quantize(to_float(sums) * scale, reshape(call.input(7), {}));
}

Value lower_matmul_integer_to_float(Call& call) {
  const Value sums = integer_matmul(call, call.input(0), 4, call.input(1), 5);
  return dequantize_product(call, sums, call.floats(2), call.floats(3), 6);
}

Value lower_dynamic_quantize_matmul(Call& call) {
  const Value y = dynamic_matmul(call.floats(0), call.input(1), call.floats(2), optional_input(call, 3));
  return call.has_input(4) ? y + call.input(4) : y;
}

Value scale_product(Value sums, Value a_scale, Value b_scale) {
  const Value scale = matrix_parameter(a_scale, sums, -2) * matrix_parameter(b_scale, sums, -1);
  return cast(to_float(sums) * to_float(scale), scale.element());
}

}  // namespace

Value quantize(Value steps, Value zero_point) {
  if (is_floating(zero_point.element())) invalid("a quantised type must be an integer type");
  return cast(round(steps) + cast(zero_point, steps.element()), zero_point.element());
}

Value for_each_in_block(Value parameter, Value x, std::int64_t axis, std::int64_t block) {
  const std::int64_t extent = x.sizes()[axis].pin();
  const std::int64_t size = std::max<std::int64_t>(std::min(extent, block), 1);
  Sizes blocks = x.sizes();
  blocks[axis] = ceil_div(extent, size);
  return slice(repeat_each(expect_shape(parameter, blocks, "a scale or zero point"), axis, size), axis, 0, extent);
}

Value matrix_parameter(Value parameter, Value matrix, std::int64_t axis) {
  return parameter.rank() > 1 ? parameter : per_axis(parameter, matrix, axis);
}

Value integer_matmul(const Call& call, Value a, std::size_t a_zero, Value b, std::size_t b_zero) {
  return multiply_centred(a, optional_input(call, a_zero), b, optional_input(call, b_zero));
}

Value dequantize_product(const Call& call, Value sums, Value a_scale, Value b_scale, std::size_t bias) {
  const Value y = scale_product(sums, a_scale, b_scale);
  return call.has_input(bias) ? y + call.input(bias) : y;
}

Value dynamic_matmul(Value a, Value b, Value b_scale, std::optional<Value> b_zero) {
  const Values quantized = quantize_dynamically(a);
  return scale_product(multiply_centred(quantized[0], quantized[2], b, b_zero), quantized[1], b_scale);
}

Value dequantize(const Call& call, Value x, std::size_t scale, std::size_t zero_point) {
  Value steps = to_float(x);
  if (call.has_input(zero_point)) steps = steps - to_float(reshape(call.input(zero_point), {}));
  return steps * to_float(reshape(call.floats(scale), {}));
}

OperatorTable quantization_operators() {
  constexpr std::string_view window = "auto_pad dilations group kernel_shape pads strides";
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"ConvInteger", 4, window, lower_conv_integer},
      {"DequantizeLinear", 3, "axis block_size output_dtype=TYPE", lower_dequantize_linear},
      {"DynamicQuantizeLinear", 1, "", [](Call& c) { return quantize_dynamically(c.floats(0)); }},
      {"MatMulInteger", 4, "", lower_matmul_integer},
      {"QLinearConv", 9, window, lower_qlinear_conv},
      {"QLinearMatMul", 8, "", lower_qlinear_matmul},
      {"QuantizeLinear", 3, "axis block_size output_dtype=TYPE|NARROW precision=TYPE saturate", lower_quantize_linear},
      {"com.microsoft.DequantizeLinear", 3, "axis", lower_dequantize_linear},
      {"com.microsoft.DynamicQuantizeMatMul", 5, "", lower_dynamic_quantize_matmul},
      {"com.microsoft.GatherBlockQuantized", 4, "bits=2|4|8 block_size gather_axis quantize_axis",
       lower_gather_block_quantized},
      {"com.microsoft.MatMulIntegerToFloat", 7, "", lower_matmul_integer_to_float},
      {"com.microsoft.MatMulBnb4", 3, "K N block_size quant_type=0|1 training_mode transB", lower_matmul_bnb4},
      {"com.microsoft.MatMulNBits", 6, "K N accuracy_level bits=2|4|8 block_size weight_prepacked=0",
       lower_matmul_nbits},
      {"com.microsoft.QuantizeLinear", 3, "axis", lower_quantize_linear},
  });
  return table;
}

}  // namespace inferfuse::importer
