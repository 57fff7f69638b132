#include "tests/runtime/layer_problem.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <numbers>

#include "graph/element.h"
#include "tests/runtime/gpu_harness.h"

namespace inferfuse {
namespace {

using enum LayerDescriptor::Product;
using Kind = LayerDescriptor::Activation::Kind;

Shape to_shape(const Dims& numbers) { return {numbers.begin(), numbers.end()}; }

std::int64_t at(const Dims& list, std::size_t index, std::int64_t otherwise) {
  return list.empty() ? otherwise : list[index];
}

/// The numbers that the stored elements stand for, broadcast to `shape`.
std::vector<double> real_numbers(const Tensor& stored, const TensorDescriptor& tensor, const Shape& shape) {
  std::vector<double> numbers =
      to_doubles(gather_elements(stored.bytes().data(), Layout::dense(type_of(stored)).broadcast(shape)));
  if (is_floating(tensor.type)) return numbers;
  for (double& number : numbers) number = (number - tensor.zero_point) * tensor.scale;
  return numbers;
}

double dot(const double* a, std::int64_t a_step, const double* b, std::int64_t b_step, std::int64_t count) {
  double sum = 0;
  for (std::int64_t i = 0; i < count; ++i) sum += a[i * a_step] * b[i * b_step];
  return sum;
}

std::vector<double> multiply(const LayerProblem& problem, const Shape& shape) {
  const LayerDescriptor& layer = problem.layer;
  const std::int64_t rows = shape.rbegin()[1];
  const std::int64_t columns = shape.back();
  const std::int64_t depth = layer.input.shape.end()[-1];
  Shape left_shape = shape;
  Shape right_shape = shape;
  left_shape.back() = right_shape.rbegin()[1] = depth;
  const std::vector<double> left = real_numbers(problem.input, layer.input, left_shape);
  const std::vector<double> right = real_numbers(problem.weights, layer.weights, right_shape);
  std::vector<double> sums(element_count(shape));
  for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
    const std::int64_t row = i / columns;
    sums[i] = dot(&left[row * depth], 1, &right[row / rows * depth * columns + i % columns], columns, depth);
  }
  return sums;
}

/// The position in `wide` that a tap sees from a position of `narrow`; -1 in the padding. A convolution's input is the
/// wide side, and so is a transposed one's output.
std::int64_t seen_by(const LayerDescriptor& layer, const Shape& wide, const Shape& narrow, const Shape& position,
                     const Shape& tap) {
  std::int64_t seen = 0;
  for (std::size_t axis = 0; axis < wide.size(); ++axis) {
    const std::int64_t stride = at(layer.strides, axis, 1);
    const std::int64_t dilation = at(layer.dilations, axis, 1);
    std::int64_t before = at(layer.pads, axis, 0);
    if (layer.auto_pad != LayerDescriptor::AutoPad::none) {
      const std::int64_t spare = (narrow[axis] - 1) * stride + (layer.weights.shape[2 + axis] - 1) * dilation + 1 +
                                 at(layer.output_padding, axis, 0) - wide[axis];
      before = std::max<std::int64_t>(spare + (layer.auto_pad == LayerDescriptor::AutoPad::same_lower ? 1 : 0), 0) / 2;
    }
    const std::int64_t index = position[axis] * stride + tap[axis] * dilation - before;
    if (index < 0 || index >= wide[axis]) return -1;
    seen = seen * wide[axis] + index;
  }
  return seen;
}

/// An inner product is a convolution whose window is the whole input.
std::vector<double> convolve(const LayerProblem& problem, Shape shape) {
  const LayerDescriptor& layer = problem.layer;
  const bool transposed = layer.product == transposed_convolution;
  shape.resize(layer.input.shape.size(), 1);
  const Shape in(layer.input.shape.begin() + 2, layer.input.shape.end());
  const Shape out(shape.begin() + 2, shape.end());
  const Shape window(layer.weights.shape.begin() + 2, layer.weights.shape.end());
  const Shape& narrow = transposed ? in : out;
  const std::int64_t in_size = element_count(in);
  const std::int64_t out_size = element_count(out);
  const std::int64_t taps = element_count(window);
  const std::int64_t channels = layer.input.shape[1] / layer.groups;
  const std::int64_t filters = shape[1] / layer.groups;
  const std::vector<double> x = real_numbers(problem.input, layer.input, to_shape(layer.input.shape));
  const std::vector<double> w = real_numbers(problem.weights, layer.weights, to_shape(layer.weights.shape));

  std::vector<double> sums(element_count(shape));
  Shape position(narrow.size());
  Shape tap(window.size());
  for (std::int64_t p = 0; p < element_count(narrow); ++p, next_index(position, narrow)) {
    for (std::int64_t t = 0; t < taps; ++t, next_index(tap, window)) {
      const std::int64_t seen = seen_by(layer, transposed ? out : in, narrow, position, tap);
      for (std::int64_t plane = 0; seen >= 0 && plane < shape[0] * shape[1]; ++plane) {
        const std::int64_t filter = plane % shape[1];
        const std::int64_t first =
            transposed ? filter / filters * channels * filters + filter % filters : filter * channels;
        sums[plane * out_size + (transposed ? seen : p)] +=
            dot(&x[plane / filters * channels * in_size + (transposed ? p : seen)], in_size, &w[first * taps + t],
                transposed ? filters * taps : taps, channels);
      }
    }
  }
  return sums;
}

double activate(double x, const LayerDescriptor::Activation& activation) {
  const auto [kind, a, b] = activation;
  // clang-format off
  switch (kind) {
    case Kind::none: break;
    case Kind::relu: return x < 0 ? 0 : x;
    case Kind::clip: return std::clamp<double>(x, a.value_or(-INFINITY), b.value_or(INFINITY));
    case Kind::leaky_relu: return x < 0 ? a.value_or(0.01F) * x : x;
    case Kind::elu: return x < 0 ? a.value_or(1) * std::expm1(x) : x;
    case Kind::hard_sigmoid: return std::clamp(a.value_or(0.2F) * x + b.value_or(0.5F), 0.0, 1.0);
    case Kind::hard_swish: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    case Kind::sigmoid: return 1 / (1 + std::exp(-x));
    case Kind::silu: return x / (1 + std::exp(-x));
    case Kind::tanh: return std::tanh(x);
    case Kind::softplus: return std::log(1 + std::exp(x));
    case Kind::mish: return x * std::tanh(std::log(1 + std::exp(x)));
    case Kind::gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Kind::gelu_tanh: return x / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }
  // clang-format on
  return x;
}

std::string describe(const char* name, const TensorDescriptor& tensor) {
  return fmt::format("; {} {} strides {} alignment {}{}", name,
                     to_string(TensorType{tensor.type, to_shape(tensor.shape)}), to_string(to_shape(tensor.strides)),
                     tensor.alignment,
                     is_floating(tensor.type) ? "" : fmt::format(" scale {} zero {}", tensor.scale, tensor.zero_point));
}

Tensor as_laid_out(const Tensor& elements, const TensorDescriptor& tensor) {
  const std::vector<std::byte> bytes = cuda::amid_poison(elements, stored_layout(tensor));
  Tensor buffer(tensor.type, {std::ssize(bytes) / size_of(tensor.type)});
  std::memcpy(buffer.bytes().data(), bytes.data(), bytes.size());
  return buffer;
}

}  // namespace

Layout stored_layout(const TensorDescriptor& tensor) {
  Layout layout = Layout::dense({tensor.type, to_shape(tensor.shape)});
  if (!tensor.strides.empty()) layout.strides = to_shape(tensor.strides);
  for (std::int64_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] == 0) layout.shape[axis] = 1;
  }
  return layout;
}

TensorDescriptor whole_output(const LayerDescriptor& layer) {
  TensorDescriptor output = layer.output;
  output.shape = layer.output_shape();
  return output;
}

LayerConstants LayerProblem::constants() const {
  LayerConstants fixed{.scales = scales};
  if (constant_weights) fixed.weights = as_laid_out(weights, layer.weights);
  if (constant_bias && layer.bias) fixed.bias = as_laid_out(bias, *layer.bias);
  return fixed;
}

const Tensor& LayerProblem::operand(const void* LayerPointers::* pointer) const {
  if (pointer == &LayerPointers::input) return input;
  return pointer == &LayerPointers::weights ? weights : pointer == &LayerPointers::bias ? bias : residual;
}

Tensor LayerProblem::expected() const {
  const Shape shape = to_shape(layer.output_shape());
  // The shape of a vector along the channels.
  Shape per_channel(layer.product == gemm ? 1 : shape.size() - 1, 1);
  const auto term = [&](const Tensor& stored, const std::optional<TensorDescriptor>& tensor) {
    if (!tensor) return std::vector<double>(element_count(shape));
    per_channel[0] = stored.size();
    return real_numbers(stored.shape().size() == 1 ? stored.reshaped(per_channel) : stored, *tensor, shape);
  };
  const std::vector<double> factors =
      scales.empty() ? std::vector<double>(element_count(shape), 1)
                     : term(make_tensor(DataType::float32, {std::ssize(scales)}, {scales.begin(), scales.end()}),
                            TensorDescriptor{});
  const std::vector<double> biases = term(bias, layer.bias);
  const std::vector<double> residuals = term(residual, layer.residual);
  std::vector<double> results = layer.product == gemm ? multiply(*this, shape) : convolve(*this, shape);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const double y = activate(
        layer.alpha * factors[i] * results[i] + layer.beta * biases[i] + layer.gamma * residuals[i], layer.activation);
    results[i] = is_floating(layer.output.type) ? y : std::nearbyint(y / layer.output.scale) + layer.output.zero_point;
  }
  return make_tensor(layer.output.type, shape, results);
}

std::string LayerProblem::description() const {
  constexpr std::array products{"convolution", "transposed convolution", "inner product", "GEMM"};
  std::string text = products.at(static_cast<int>(layer.product));
  if (layer.product == convolution || layer.product == transposed_convolution) {
    text += fmt::format(" strides {} dilations {} pads {} output padding {} auto_pad {} groups {}",
                        to_string(to_shape(layer.strides)), to_string(to_shape(layer.dilations)),
                        to_string(to_shape(layer.pads)), to_string(to_shape(layer.output_padding)),
                        static_cast<int>(layer.auto_pad), layer.groups);
  }
  text += describe("input", layer.input) + describe(constant_weights ? "constant weights" : "weights", layer.weights);
  if (layer.bias) text += describe(constant_bias ? "constant bias" : "bias", *layer.bias);
  if (layer.residual) text += describe("residual", *layer.residual);
  return text + describe("output", whole_output(layer)) +
         fmt::format("; alpha {} beta {} gamma {}, {} scales, activation {}, at most {} parts of multiples of {}, {}",
                     layer.alpha, layer.beta, layer.gamma, scales.size(), static_cast<int>(layer.activation.kind),
                     layer.split.parts, layer.split.multiple, is_exact ? "exact" : "real numbers");
}

}  // namespace inferfuse
