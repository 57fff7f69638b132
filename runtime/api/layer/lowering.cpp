#include "runtime/api/layer/lowering.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <ranges>

#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/convolution.h"
#include "graph/operators/fused.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/tensors/element.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operators/activation.h"
#include "kernels/cuda/families/family.h"
#include "runtime/backends/layouts.h"

namespace inferfuse {
namespace {

using enum DataType;
using enum LayerDescriptor::Product;

Shape to_shape(const Dims& numbers) { return {numbers.begin(), numbers.end()}; }

void check_type(const TensorDescriptor& tensor, bool may_be_int32) {
  if (tensor.type == float32 || is_short_floating(tensor.type)) return;
  if (!is_8_bit(tensor.type) && (tensor.type != int32 || !may_be_int32))
    unsupported("no kernel takes {}", to_string(tensor.type));
  if (!std::isnormal(tensor.scale) || tensor.scale < 0) invalid("its scale must be positive, not {}", tensor.scale);
  if (to_integers(make_integers({}, {tensor.zero_point}).cast(tensor.type))[0] != tensor.zero_point)
    invalid("its zero point, {}, is no {}", tensor.zero_point, to_string(tensor.type));
}

/// An axis that repeats gets size 1, and an axis of size 1 a stride that is in nobody's way.
Layout layout_of(const TensorDescriptor& tensor) {
  Layout layout = Layout::dense({tensor.type, to_shape(tensor.shape)});
  if (element_count(layout.shape) == 0) invalid("{} is empty", to_string(layout.shape));
  if (tensor.strides.empty()) return layout;
  const auto is_valid = [](std::int64_t stride) { return stride >= 0; };
  if (tensor.strides.size() != tensor.shape.size() || !std::ranges::all_of(tensor.strides, is_valid))
    invalid("{} needs a stride of 0 or more for each axis, not {}", to_string(layout.shape),
            to_string(to_shape(tensor.strides)));
  for (std::int64_t axis = 0; axis < layout.rank(); ++axis) {
    if (tensor.strides[axis] == 0) layout.shape[axis] = 1;
    if (layout.shape[axis] == 1) continue;
    layout.strides[axis] = tensor.strides[axis];
    if (layout.strides[axis] > std::numeric_limits<std::int32_t>::max() / (layout.shape[axis] - 1))
      unsupported("its strides, {}, need 64-bit indices", to_string(to_shape(tensor.strides)));
  }
  return layout;
}

Layout edge_layout(const TensorDescriptor& tensor) {
  if (tensor.alignment < size_of(tensor.type) || !std::has_single_bit<std::uint64_t>(tensor.alignment))
    invalid("its alignment must be a power of two and at least an element, not {}", tensor.alignment);
  Layout layout = layout_of(tensor);
  layout.offset = tensor.alignment % arena_alignment / size_of(tensor.type);
  return layout;
}

Layout output_layout(TensorDescriptor output, const Dims& shape) {
  check_type(output, false);
  if (!output.shape.empty() && output.shape != shape)
    invalid("it must be {}, not {}", to_string(to_shape(shape)), to_string(to_shape(output.shape)));
  output.shape = shape;
  Layout layout = edge_layout(output);
  bool overlaps = layout.shape != to_shape(shape);
  std::int64_t reach = 1;
  for (const Axes order = layout.order(); const std::int64_t axis : order | std::views::reverse) {
    overlaps = overlaps || (layout.shape[axis] > 1 && layout.strides[axis] < reach);
    reach += (layout.shape[axis] - 1) * layout.strides[axis];
  }
  if (overlaps) invalid("its strides, {}, must each clear the axes within", to_string(to_shape(output.strides)));
  return layout;
}

Value activate(Value x, const LayerDescriptor::Activation& activation) {
  using Kind = LayerDescriptor::Activation::Kind;
  const auto [kind, a, b] = activation;
  // clang-format off
  switch (kind) {
    case Kind::none: return x;
    case Kind::relu: return max(x, 0);
    case Kind::clip: return importer::clamp(x, a.value_or(-INFINITY), b.value_or(INFINITY));
    case Kind::leaky_relu: return importer::leaky_relu(x, a.value_or(0.01F));
    case Kind::elu: return importer::elu(x, a.value_or(1));
    case Kind::hard_sigmoid: return importer::hard_sigmoid(x, a.value_or(0.2F), b.value_or(0.5F));
    case Kind::hard_swish: return x * importer::hard_sigmoid(x, 1.0 / 6, 0.5);
    case Kind::sigmoid: return sigmoid(x);
    case Kind::silu: return x * sigmoid(x);
    case Kind::tanh: return tanh(x);
    case Kind::softplus: return importer::softplus(x);
    case Kind::mish: return x * tanh(importer::softplus(x));
    case Kind::gelu: return importer::gelu(x);
    case Kind::gelu_tanh: return importer::fast_gelu(x);
  }
  // clang-format on
  invalid("there is no activation {}", static_cast<int>(kind));
}

/// In the form in which the rules for quantised models recognise it.
Value dequantise(Value x, const TensorDescriptor& tensor) {
  if (is_floating(tensor.type)) return x;
  x = cast(x, float32);
  return (tensor.zero_point != 0 ? x - tensor.zero_point : x) * tensor.scale;
}

Value quantise(Value x, const TensorDescriptor& tensor) {
  if (!is_floating(tensor.type)) x = importer::round(x / tensor.scale) + tensor.zero_point;
  return cast(x, tensor.type);
}

class Lowering {
 public:
  Lowering(const LayerDescriptor& layer, const LayerConstants& constants, const cuda::Target& target)
      : layer_(layer), constants_(constants), target_(target), shape_(to_shape(layer.output_shape())) {
    lowered_.edges.outputs = {naming("output", [&] { return output_layout(layer.output, layer.output_shape()); })};
    if (constants.bias && !layer.bias) invalid("there is a constant bias, and no descriptor for it");

    Value sum = scaled_product();
    if (layer.bias && layer.beta != 0)
      sum = add(sum, {"bias", &LayerPointers::bias}, *layer.bias, constants.bias, layer.beta);
    if (layer.residual && layer.gamma != 0)
      sum = add(sum, {"residual", &LayerPointers::residual}, *layer.residual, {}, layer.gamma);
    lowered_.graph->set_outputs({broadcast(quantise(activate(sum, layer.activation), layer.output), shape_)});
    lowered_.graph->erase_unused();
  }

  LoweredLayer take() { return std::move(lowered_); }

 private:
  template <class Body>
  static std::invoke_result_t<Body> naming(std::string_view name, const Body& body) {
    return with_context([&] { return fmt::format("the layer's {}", name); }, body);
  }

  Value operand(const LayerInput& role, const TensorDescriptor& tensor, const std::optional<Tensor>& elements) {
    return naming(role.name, [&] {
      check_type(tensor, role.pointer == &LayerPointers::bias);
      if (!elements) {
        lowered_.inputs.push_back(role);
        return lowered_.graph->add_input({tensor.type, lowered_.edges.inputs.emplace_back(edge_layout(tensor)).shape});
      }
      const Layout layout = layout_of(tensor);
      if (elements->type() != tensor.type || elements->size() < reach_of(layout)) {
        invalid("the constant must have {} elements of {}, and is {}", reach_of(layout), to_string(tensor.type),
                to_string(type_of(*elements)));
      }
      return constant(*lowered_.graph, gather_elements(elements->bytes().data(), layout));
    });
  }

  /// An operand of the product, with its repeating axes spelt out. A GEMM's batch axes broadcast by themselves.
  Value factor(const LayerInput& role, const TensorDescriptor& tensor, const std::optional<Tensor>& elements) {
    const Value stored = operand(role, tensor, elements);
    Shape shape = to_shape(tensor.shape);
    if (layer_.product == gemm) std::copy(stored.shape().begin(), stored.shape().end() - 2, shape.begin());
    return broadcast(stored, shape);
  }

  Value scaled_product() {
    Value x = factor({"input", &LayerPointers::input}, layer_.input, {});
    Value w = factor({"weights", &LayerPointers::weights}, layer_.weights, constants_.weights);
    if (is_8_bit(x.element()) ? !is_8_bit(w.element()) : w.element() != x.element()) {
      invalid("the input and the weights must be floats of one type or 8-bit integers, not {} and {}",
              to_string(x.element()), to_string(w.element()));
    }
    if (layer_.product == inner_product) {
      // The source is flattened as it lies, and the weights follow.
      Axes order = lowered_.edges.inputs[0].order();
      std::erase(order, 0);
      order.insert(order.begin(), 0);
      x = importer::merge_axes(transpose(x, order), 1, x.rank());
      w = importer::swap_last_axes(importer::merge_axes(transpose(w, order), 1, w.rank()));
    }

    const std::optional<Value> sums = multiply_integers(x, w);
    Value product = sums ? *sums : multiply(dequantise(x, layer_.input), dequantise(w, layer_.weights), false);
    if (!has_one_type()) product = cast(product, float32);
    const double alpha = sums ? layer_.alpha * layer_.input.scale * layer_.weights.scale : layer_.alpha;
    if (constants_.scales.empty()) return importer::scaled(product, alpha);

    std::vector<double> scales(constants_.scales.begin(), constants_.scales.end());
    for (double& scale : scales) scale *= alpha;
    if (std::ssize(scales) != shape_[channel_axis()])
      invalid("the layer has {} output channels, and {} scales", shape_[channel_axis()], scales.size());
    return product * along_channels(constant(*lowered_.graph, make_tensor(float32, {std::ssize(scales)}, scales)));
  }

  /// Without zero points the integers can be multiplied as they are. The rules for quantised models see to the rest.
  std::optional<Value> multiply_integers(Value x, Value w) const {
    if (w.element() != int8 || layer_.input.zero_point != 0 || layer_.weights.zero_point != 0 ||
        layer_.product == transposed_convolution)
      return std::nullopt;
    const Value sums = multiply(x, w, true);
    lowered_.graph->set_outputs({sums});
    const bool has_kernel = cuda::choose_family(*extract_region({sums.node}).body, target_).family != nullptr;
    return has_kernel ? std::optional(sums) : std::nullopt;
  }

  Value multiply(Value x, Value w, bool as_integers) const {
    if (layer_.product == inner_product || layer_.product == gemm) return apply(MatMul(as_integers), {x, w});
    if (layer_.product == convolution) return apply(Conv(window(), layer_.groups, as_integers), {x, w});
    return convolve_transposed(x, w, window(), layer_.groups, {shape_.begin() + 2, shape_.end()});
  }

  Window window() const {
    const auto at = [](const Dims& list, std::size_t index, std::int64_t otherwise) {
      return list.empty() ? otherwise : list[index];
    };
    const std::size_t rank = shape_.size() - 2;
    const bool odd_first = layer_.auto_pad == LayerDescriptor::AutoPad::same_lower;
    Window window;
    for (std::size_t i = 0; i < rank; ++i) {
      WindowAxis axis{layer_.weights.shape[2 + i], at(layer_.strides, i, 1), at(layer_.dilations, i, 1),
                      at(layer_.pads, i, 0), at(layer_.pads, rank + i, 0)};
      const std::int64_t extent = layer_.input.shape[2 + i];
      if (layer_.auto_pad != LayerDescriptor::AutoPad::none) {
        axis = layer_.product == convolution
                   ? padded_to_fit(axis, extent, shape_[2 + i], odd_first)
                   : padded_to_fit(axis, shape_[2 + i] - at(layer_.output_padding, i, 0), extent, odd_first);
      }
      window.push_back(axis);
    }
    check_window(window);
    return window;
  }

  Value add(Value sum, const LayerInput& role, const TensorDescriptor& tensor, const std::optional<Tensor>& elements,
            float weight) {
    Value term = operand(role, tensor, elements);
    Shape declared = to_shape(tensor.shape);
    if (term.rank() == 1) {
      term = along_channels(term);
      declared.resize(term.rank(), 1);
    }
    naming(role.name, [&] { Layout::dense({tensor.type, declared}).broadcast(shape_); });
    if (term.constant() != nullptr)
      return sum + importer::scaled(cast(dequantise(term, tensor), sum.element()), weight);

    // As nodes of their own, the steps on a term that broadcasts would be left out of the epilogue.
    Expression formula;
    const DataType type = sum.element();
    const int left = formula.operand(0, type);
    int right = formula.operand(1, term.element());
    if (term.element() != type) right = formula.cast(right, type);
    const auto then = [&](Primitive primitive, double number, double neutral) {
      if (number != neutral) right = formula.apply(primitive, std::array{right, formula.literal(number, type)});
    };
    if (!is_floating(tensor.type)) then(Primitive::sub, tensor.zero_point, 0);
    then(Primitive::mul, is_floating(tensor.type) ? weight : weight * tensor.scale, 1);
    formula.apply(Primitive::add, std::array{left, right});
    return apply(Pointwise(formula), {sum, term});
  }

  /// Whether the epilogue needs no conversion.
  bool has_one_type() const {
    const DataType type = layer_.input.type;
    return layer_.output.type == type && layer_.bias.value_or(layer_.input).type == type &&
           layer_.residual.value_or(layer_.input).type == type && constants_.scales.empty();
  }

  std::int64_t channel_axis() const { return layer_.product == gemm ? std::ssize(shape_) - 1 : 1; }
  Value along_channels(Value vector) const { return importer::along(vector, 0, std::ssize(shape_) - channel_axis()); }

  const LayerDescriptor& layer_;
  const LayerConstants& constants_;
  const cuda::Target& target_;
  Shape shape_;
  LoweredLayer lowered_{std::make_unique<Graph>()};
};

}  // namespace

LoweredLayer lower_layer(const LayerDescriptor& descriptor, const LayerConstants& constants,
                         const cuda::Target& target) {
  return Lowering(descriptor, constants, target).take();
}

cuda::Target with_split(cuda::Target target, const LayerDescriptor::Split& split) {
  using Kind = LayerDescriptor::Split::Kind;
  constexpr std::int64_t limit = std::int64_t{1} << 30;
  if (split.parts < 0 || split.multiple < 1 || std::max(split.parts, split.multiple) > limit)
    invalid("the depth cannot be split into {} parts that are multiples of {}", split.parts, split.multiple);
  if (split.kind == Kind::cluster && !target.is_hopper()) unsupported("only Hopper's kernels split within a cluster");
  target.split = {split.kind == Kind::none        ? cuda::Split::Kind::none
                  : split.kind == Kind::cluster   ? cuda::Split::Kind::cluster
                  : split.kind == Kind::workspace ? cuda::Split::Kind::workspace
                                                  : cuda::Split::Kind::any,
                  split.parts, split.multiple};
  return target;
}

}  // namespace inferfuse
