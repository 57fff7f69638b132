// The fused nodes that ONNX Runtime's optimiser writes. They are taken apart, and fused again by inferfuse's own rules.

#include "graph/operators/norm.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/activation.h"
#include "importers/onnx/operators/convolution.h"
#include "importers/onnx/operators/matrix.h"
#include "importers/onnx/operators/quantization.h"

namespace inferfuse::importer {
namespace {

Value plus_input(const Call& call, Value x, std::size_t index) {
  return call.has_input(index) ? expect_shape(x + call.input(index), x.shape(), "the sum") : x;
}

Value activate(const Call& call, Value x, const std::vector<float>& parameters) {
  const std::string name = call.text("activation", "");
  const auto parameter = [&](std::size_t index) {
    if (index >= parameters.size()) invalid("{} needs more parameters", name);
    return parameters[index];
  };
  if (name == "Relu") return max(x, 0);
  if (name == "Tanh") return tanh(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "LeakyRelu") return leaky_relu(x, parameter(0));
  if (name == "Clip") return clamp(x, parameter(0), parameter(1));
  if (name == "HardSigmoid") return hard_sigmoid(x, parameter(0), parameter(1));
  return x;
}

Value lower_fused_conv(Call& call) {
  const Value y = add_channel_bias(call, convolve(call, call.input(0), call.input(1)), 2);
  return activate(call, plus_input(call, y, 3), call.reals("activation_params"));
}

Value lower_fused_gemm(Call& call) {
  const float alpha = call.real("activation_alpha", call.text("activation", "") == "LeakyRelu" ? 0.01F : 0.2F);
  return activate(call, lower_gemm(call), {alpha, call.real("activation_beta", 0.5F)});
}

Value lower_fused_matmul(Call& call) {
  const auto operand = [&](std::size_t index, std::string_view batch_flag, std::string_view matrix_flag) {
    Value x = call.input(index);
    if (call.flag(batch_flag)) x = move_axis(x, 0, -2);
    return call.flag(matrix_flag) && x.rank() > 1 ? swap_last_axes(x) : x;
  };
  return scaled(matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")),
                call.real("alpha", 1));
}

Value normalize_last_axis(const Call& call, Value x, bool centre) {
  return apply(Norm({x.rank() - 1}, call.real("epsilon", 1e-12F), centre), {x});
}

/// The inputs are x, skip, scale, a shift if `Centre`, and a bias for the sum.
template <bool Centre>
Values lower_skip_normalization(Call& call) {
  if (call.wants_output(1) || call.wants_output(2)) unsupported("the statistics that training keeps");
  const Value total = plus_input(call, call.floats(0) + call.input(1), Centre ? 4 : 3);
  const Value y = normalize_last_axis(call, total, Centre) * call.input(2);
  return {Centre ? plus_input(call, y, 3) : y, Value{}, Value{}, total};
}

/// Inputs 2 to 6 are three tables, a scale and a shift. If `Quantized`, each has its own scale six inputs further on,
/// and its zero point eleven.
template <bool Quantized>
Values lower_embed_layer_normalization(Call& call) {
  const Value tokens = call.input_of_rank(0, 2);
  const auto floats = [&](Value x, std::size_t index) {
    return Quantized ? dequantize(call, x, index + 6, index + 11) : x;
  };
  const auto look_up = [&](std::size_t table, Value indices) {
    return floats(gather(call.input_of_rank(table, 2), 0, indices), table);
  };
  Value total = look_up(2, tokens) + look_up(3, !Quantized && call.has_input(8) ? call.input(8) : positions(tokens, 1));
  if (call.has_input(1)) total = total + look_up(4, call.input(1));
  const Value lengths = call.has_input(7) ? flatten(sum(cast(equal(call.input_of_rank(7, 2), 1), DataType::int32), {1}))
                                          : filled(call.graph(), DataType::int32, {tokens.shape()[0]}, 0);
  return {normalize_last_axis(call, total, true) * floats(call.input(5), 5) + floats(call.input(6), 6), lengths, total};
}

}  // namespace

OperatorTable microsoft_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"com.microsoft.BiasGelu", 2, "", [](Call& c) { return gelu(c.input(0) + c.input(1)); }},
      {"com.microsoft.EmbedLayerNormalization", 9, "epsilon mask_index_type=0|1",
       lower_embed_layer_normalization<false>},
      {"com.microsoft.FastGelu", 2, "", [](Call& c) { return fast_gelu(plus_input(c, c.input(0), 1)); }},
      {"com.microsoft.FusedConv", 4,
       "activation=Relu|Tanh|Sigmoid|LeakyRelu|Clip|HardSigmoid activation_params auto_pad dilations group "
       "kernel_shape pads strides",
       lower_fused_conv},
      {"com.microsoft.FusedGemm", 3,
       "activation=Relu|Tanh|Sigmoid|LeakyRelu|HardSigmoid activation_alpha activation_beta alpha beta transA transB",
       lower_fused_gemm},
      {"com.microsoft.FusedMatMul", 2, "alpha transA transB transBatchA transBatchB", lower_fused_matmul},
      {"com.microsoft.Gelu", 1, "", gelu},
      {"com.microsoft.QEmbedLayerNormalization", 18, "epsilon", lower_embed_layer_normalization<true>},
      {"com.microsoft.QuickGelu", 1, "alpha",
       [](Call& c) { return c.input(0) * sigmoid(scaled(c.input(0), c.real("alpha", 1.702F))); }},
      {"com.microsoft.SkipLayerNormalization", 5, "epsilon", lower_skip_normalization<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 4, "epsilon", lower_skip_normalization<false>},
  });
  return table;
}

}  // namespace inferfuse::importer
