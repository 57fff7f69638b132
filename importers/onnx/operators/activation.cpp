#include "importers/onnx/operators/activation.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

Value expm1(Value x) { return pointwise(Primitive::expm1, {x}); }

constexpr float selu_alpha = 1.67326319F;
constexpr float selu_gamma = 1.05070102F;

Value celu(Value x, double alpha) { return max(x, 0) + min(alpha * expm1(x / alpha), 0); }

Value selu(Value x, double alpha, double gamma) { return gamma * elu(x, alpha); }

Value thresholded_relu(Value x, double alpha) { return where(less(alpha, x), x, 0); }

Value softsign(Value x) { return x / (abs(x) + 1); }

Value gelu_as_chosen(const Call& call, Value x) {
  return call.text("approximate", "") == "tanh" ? fast_gelu(x) : gelu(x);
}

/// A gated linear unit: the activated first input times the second.
Value gated(const Call& call, Value activated) {
  const Value values = expect_shape(call.floats(1), activated.sizes(), "input 1");
  return cast(activated * widen(values), values.element());
}

Value lower_prelu(Call& call) {
  const Value x = call.input(0);
  Value slope = call.input(1);
  // Before opset 7 a vector held one slope for each channel.
  if (call.opset() < 7 && slope.rank() == 1 && x.rank() > 1) slope = along(slope, 1, x.rank());
  return expect_shape(where(less(x, 0), x * slope, x), x.sizes(), "the result");
}

Value lower_clip(Call& call) {
  Value x = call.input(0);
  for (const auto& [name, index, primitive] : {std::tuple{"min", 1, Primitive::max}, {"max", 2, Primitive::min}}) {
    const std::optional<Value> bound = call.attribute_or_input(name, index);
    if (bound) x = pointwise(primitive, {x, reshape(call.has(name) ? cast(*bound, x.element()) : *bound, {})});
  }
  return x;
}

Value lower_shrink(Call& call) {
  const Value x = widen(call.input(0));
  const float bias = call.real("bias", 0);
  const float lambda = call.real("lambd", 0.5F);
  return cast(where(less(x, -lambda), x + bias, where(less(lambda, x), x - bias, 0)), call.input(0).element());
}

}  // namespace

const NamedActivation& find_activation(std::string_view name) {
  using Limits = std::numeric_limits<float>;
  static constexpr auto table = std::to_array<NamedActivation>({
      {"Affine", [](Value x, double a, double b) { return x * a + b; }, 1, 0},
      {"Celu", [](Value x, double a, double) { return celu(x, a); }, 1},
      {"Clip", clamp, -Limits::infinity(), Limits::infinity()},
      {"Elu", [](Value x, double a, double) { return elu(x, a); }, 1},
      {"HardSigmoid", hard_sigmoid, 0.2F, 0.5F},
      {"LeakyRelu", [](Value x, double a, double) { return leaky_relu(x, a); }, 0.01F},
      {"ParametricSoftplus", [](Value x, double a, double b) { return softplus(x * b) * a; }, 1, 1},
      {"Relu", [](Value x, double, double) { return max(x, 0); }},
      {"ScaledTanh", [](Value x, double a, double b) { return tanh(x * b) * a; }, 1, 1},
      {"Selu", selu, selu_alpha, selu_gamma},
      {"Sigmoid", [](Value x, double, double) { return sigmoid(x); }},
      {"Softplus", [](Value x, double, double) { return softplus(x); }},
      {"Softsign", [](Value x, double, double) { return softsign(x); }},
      {"Tanh", [](Value x, double, double) { return tanh(x); }},
      {"ThresholdedRelu", [](Value x, double a, double) { return thresholded_relu(x, a); }, 1},
  });
  const auto* activation = std::ranges::find(table, name, &NamedActivation::name);
  if (activation == table.end()) invalid("there is no activation '{}'", name);
  return *activation;
}

Value leaky_relu(Value x, double alpha) { return where(less(x, 0), x * alpha, x); }

Value elu(Value x, double alpha) { return where(less(x, 0), scaled(expm1(x), alpha), x); }

Value hard_sigmoid(Value x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

// log(1 + exp(x)) would overflow.
Value softplus(Value x) { return max(x, 0) + pointwise(Primitive::log1p, {exp(-abs(x))}); }

Value swish(Value x, double alpha) { return x * sigmoid(scaled(x, alpha)); }

Value gelu(Value x) { return x * 0.5 * (erf(x * (std::numbers::sqrt2 / 2)) + 1); }

Value fast_gelu(Value x) { return x * 0.5 * (tanh(x * (x * x * 0.044715 + 1) * std::sqrt(2 / std::numbers::pi)) + 1); }

OperatorTable activation_operators() {
  // clang-format off
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Celu", 1, "alpha", [](Call& c) { return celu(c.floats(0), c.real("alpha", 1)); }},
      {"Clip", 3, "min max", lower_clip},
      {"Elu", 1, "alpha", [](Call& c) { return elu(c.floats(0), c.real("alpha", 1)); }},
      {"GeGLU", 2, "approximate=none|tanh", [](Call& c) { return gated(c, gelu_as_chosen(c, widen(c.floats(0)))); }},
      {"Gelu", 1, "approximate=none|tanh", [](Call& c) { return gelu_as_chosen(c, c.floats(0)); }},
      {"HardSigmoid", 1, "alpha beta", [](Call& c) { return hard_sigmoid(c.floats(0), c.real("alpha", 0.2F), c.real("beta", 0.5F)); }},
      {"HardSwish", 1, "", [](Call& c) { return c.floats(0) * hard_sigmoid(c.floats(0), 1.0 / 6, 0.5); }},
      {"LeakyRelu", 1, "alpha", [](Call& c) { return leaky_relu(c.floats(0), c.real("alpha", 0.01F)); }},
      {"Mish", 1, "", [](Value x) { return x * tanh(softplus(x)); }},
      {"PRelu", 2, "", lower_prelu},
      {"Relu", 1, "", [](Value x) { return max(x, 0); }},
      {"Selu", 1, "alpha gamma", [](Call& c) { return selu(c.floats(0), c.real("alpha", selu_alpha), c.real("gamma", selu_gamma)); }, 6},
      {"Shrink", 1, "bias lambd", lower_shrink},
      {"Sigmoid", 1, "", [](Value x) { return sigmoid(x); }},
      {"Softplus", 1, "", softplus},
      {"Softsign", 1, "", softsign},
      {"SwiGLU", 2, "alpha", [](Call& c) { return gated(c, swish(widen(c.floats(0)), c.real("alpha", 1))); }},
      {"Swish", 1, "alpha", [](Call& c) { return swish(c.floats(0), c.real("alpha", 1)); }},
      {"Tanh", 1, "", [](Value x) { return tanh(x); }},
      {"ThresholdedRelu", 1, "alpha", [](Call& c) { return thresholded_relu(c.floats(0), c.real("alpha", 1)); }},
  });
  // clang-format on
  return table;
}

}  // namespace inferfuse::importer
