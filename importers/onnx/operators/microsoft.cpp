// The fused nodes that ONNX Runtime's optimiser writes. They are taken apart, and fused again by inferfuse's own rules.

#include "graph/operators/norm.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/activation.h"
#include "importers/onnx/operators/convolution.h"
#include "importers/onnx/operators/matrix.h"
#include "importers/onnx/operators/normalization.h"
#include "importers/onnx/operators/quantization.h"

namespace inferfuse::importer {
namespace {

Value plus_input(const Call& call, Value x, std::size_t index) {
  return call.has_input(index) ? expect_shape(x + call.input(index), x.sizes(), "the sum") : x;
}

Value lower_fused_conv(Call& call) {
  const Value y = plus_input(call, add_channel_bias(call, convolve(call, call.input(0), call.input(1)), 2), 3);
  if (!call.has("activation")) return y;
  const NamedActivation& activation = find_activation(call.text("activation"));
  std::vector<float> parameters = call.reals("activation_params");
  if (std::ssize(parameters) < (activation.second ? 2 : activation.first ? 1 : 0))
    invalid("{} needs more parameters", activation.name);
  parameters.resize(2);
  return activation.apply(y, parameters[0], parameters[1]);
}

Value lower_fused_gemm(Call& call) {
  if (!call.has("activation")) return lower_gemm(call);
  const NamedActivation& activation = find_activation(call.text("activation"));
  const char* second = activation.name == "Selu" ? "activation_gamma" : "activation_beta";
  return activation.apply(lower_gemm(call), call.real("activation_alpha", activation.first.value_or(0)),
                          call.real(second, activation.second.value_or(0)));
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

float read_bert_epsilon(const Call& call) { return call.real("epsilon", 1e-12F); }

Value normalize_last_axis(const Call& call, Value x, bool centre) {
  return apply(Norm({x.rank() - 1}, read_bert_epsilon(call), centre), {x});
}

/// The inputs are x, skip, scale, a shift if `Centre`, and a bias for the sum. The outputs are the result, each row's
/// mean and inverse deviation, and the sum.
template <bool Centre>
Values lower_skip_normalization(Call& call) {
  const Value total = plus_input(call, call.floats(0) + call.input(1), Centre ? 4 : 3);
  const Value y = normalize_last_axis(call, total, Centre) * call.input(2);
  const Axes row{total.rank() - 1};
  const Value wide = cast(total, DataType::float32);
  const Value mean = Centre ? reduce(Reduce::Kind::mean, wide, row)
                            : filled(call.graph(), wide.element(), joined(sizes(wide, 0, row[0]), {1}), 0);
  const Value deviations = Centre ? wide - mean : wide;
  const Value variance = reduce(Reduce::Kind::mean, deviations * deviations, row);
  return {Centre ? plus_input(call, y, 3) : y, mean, 1 / sqrt(variance + read_bert_epsilon(call)), total};
}

/// The image, the weights and the result all have their channels last.
Value lower_nhwc_conv(Call& call) {
  const auto channels_first = [&](std::size_t index) {
    return move_axis(expect_channels(call.input(index), 1), -1, 1);
  };
  return move_axis(add_channel_bias(call, convolve(call, channels_first(0), channels_first(1)), 2), 1, -1);
}

/// The inputs are x, a scale and a shift, and for SkipGroupNorm two terms to add first. The outputs are the result and
/// that sum.
Values lower_group_norm(Call& call) {
  const std::int64_t channel_axis = call.flag("channels_last", true) ? 3 : 1;
  const auto image = [&](std::size_t index) { return move_axis(call.input_of_rank(index, 4), channel_axis, 1); };
  Value x = image(0);
  if (call.has_input(3)) {
    const Value skip = call.input(3).rank() == 2 ? unsqueeze(unsqueeze(call.input(3), 2), 3) : image(3);
    x = add_channel_bias(call, expect_shape(x + skip, x.sizes(), "the sum"), 4);
  }
  // These two are float32 also beside a float16 image.
  const auto parameter = [&](std::size_t index) {
    return along(cast(expect_shape(call.input(index), {x.sizes()[1]}, "gamma or beta"), x.element()), 1, 4);
  };
  const Value y =
      normalize_groups(x, call.integer("groups"), call.real("epsilon", 1e-5F)) * parameter(1) + parameter(2);
  return {move_axis(call.integer("activation") == 1 ? swish(y, 1) : y, 1, channel_axis), move_axis(x, 1, channel_axis)};
}

Value lower_bias_split_gelu(Call& call) {
  const Value x = plus_input(call, call.input_of_rank(0, 3), 1);
  const Values halves = split(x, 2, Sizes(2, x.sizes()[2] / 2));
  return halves[0] * gelu(halves[1]);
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
                                          : filled(call.graph(), DataType::int32, {tokens.sizes()[0]}, 0);
  return {normalize_last_axis(call, total, true) * floats(call.input(5), 5) + floats(call.input(6), 6), lengths, total};
}

}  // namespace

OperatorTable microsoft_operators() {
  constexpr std::string_view group_norm = "activation=0|1 channels_last epsilon groups";
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"com.microsoft.BiasAdd", 3, "", [](Call& c) { return c.input(0) + c.input(1) + c.input(2); }},
      {"com.microsoft.BiasGelu", 2, "", [](Call& c) { return gelu(c.input(0) + c.input(1)); }},
      {"com.microsoft.BiasSplitGelu", 2, "", lower_bias_split_gelu},
      {"com.microsoft.EmbedLayerNormalization", 9, "epsilon mask_index_type=0|1",
       lower_embed_layer_normalization<false>},
      {"com.microsoft.FastGelu", 2, "", [](Call& c) { return fast_gelu(plus_input(c, c.input(0), 1)); }},
      {"com.microsoft.FusedConv", 4,
       "activation=Relu|Tanh|Sigmoid|LeakyRelu|Clip|HardSigmoid activation_params auto_pad dilations group "
       "kernel_shape pads strides",
       lower_fused_conv},
      {"com.microsoft.FusedGemm", 3,
       "activation=Celu|Elu|HardSigmoid|LeakyRelu|ParametricSoftplus|Relu|ScaledTanh|Selu|Sigmoid|Softplus|Softsign|"
       "Tanh|"
       "ThresholdedRelu activation_alpha activation_beta activation_gamma alpha beta transA transB",
       lower_fused_gemm},
      {"com.microsoft.FusedMatMul", 2, "alpha transA transB transBatchA transBatchB", lower_fused_matmul},
      {"com.microsoft.Gelu", 1, "", gelu},
      {"com.microsoft.GemmFastGelu", 3, "",
       [](Call& c) { return fast_gelu(plus_input(c, matmul(c.input(0), c.input(1)), 2)); }},
      {"com.microsoft.GroupNorm", 3, group_norm, lower_group_norm},
      {"com.microsoft.NhwcConv", 3, "auto_pad dilations group kernel_shape pads strides", lower_nhwc_conv},
      {"com.microsoft.QEmbedLayerNormalization", 18, "epsilon", lower_embed_layer_normalization<true>},
      {"com.microsoft.QuickGelu", 1, "alpha", [](Call& c) { return swish(c.input(0), c.real("alpha", 1.702F)); }},
      {"com.microsoft.SkipGroupNorm", 5, group_norm, lower_group_norm},
      {"com.microsoft.SkipLayerNormalization", 5, "epsilon", lower_skip_normalization<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 4, "epsilon", lower_skip_normalization<false>},
  });
  return table;
}

}  // namespace inferfuse::importer
