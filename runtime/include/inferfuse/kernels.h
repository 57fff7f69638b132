// The GPU's convolution and inner-product kernels, called directly and without a model.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

#include "inferfuse/model.h"

namespace inferfuse {

/// Up to six numbers, one for each axis. Unlike a Shape it can be a compile-time constant.
class Dims {
 public:
  constexpr Dims() = default;
  constexpr Dims(std::initializer_list<std::int64_t> numbers) {
    for (const std::int64_t number : numbers) push_back(number);
  }

  constexpr void push_back(std::int64_t number) {
    if (size_ == numbers_.size()) throw Error(ErrorKind::invalid, "a layer's tensors have at most six axes");
    numbers_[size_++] = number;
  }

  constexpr std::size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr std::int64_t operator[](std::size_t axis) const { return numbers_[axis]; }
  constexpr const std::int64_t* begin() const { return numbers_.data(); }
  constexpr const std::int64_t* end() const { return numbers_.data() + size_; }
  constexpr bool operator==(const Dims&) const = default;

 private:
  std::array<std::int64_t, 6> numbers_{};
  std::size_t size_ = 0;
};

// NOLINTBEGIN(readability-redundant-member-init): the braces let a caller leave members out without a warning.

/// One of a layer's tensors.
struct TensorDescriptor {
  /// float32, float16, bfloat16, int8 or uint8; a bias may also be int32.
  DataType type = DataType::float32;
  Dims shape{};
  /// In elements, and not negative; 0 repeats an axis. Empty means dense and row-major.
  Dims strides{};
  /// A power of two that divides the tensor's address, in bytes.
  std::int64_t alignment = 16;
  /// An integer `q` stands for `(q - zero_point) * scale`. Floats ignore both.
  float scale = 1;
  std::int32_t zero_point = 0;

  /// The tensor without gaps, and with its axes nested as in `order`, outermost first: {0, 2, 3, 1} is channels last.
  constexpr TensorDescriptor ordered(const Dims& order) const {
    const Dims axes{0, 1, 2, 3, 4, 5};
    if (order.size() != shape.size() || !std::is_permutation(order.begin(), order.end(), axes.begin()))
      throw Error(ErrorKind::invalid, "an order must name each axis once");
    TensorDescriptor result = *this;
    result.strides = {};
    for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      std::int64_t stride = 1;
      for (std::size_t place = order.size() - 1; order[place] != axis; --place) stride *= shape[order[place]];
      result.strides.push_back(stride);
    }
    return result;
  }
};

/// `output = activation(alpha * product(input, weights) + beta * bias + gamma * residual)`.
struct LayerDescriptor {
  /// The shapes of the input, the weights and the output. Their order in memory is up to their strides.
  enum class Product {
    convolution,             ///< [n, c, spatial...], [o, c / groups, window...], [n, o, spatial...]
    transposed_convolution,  ///< [n, c, spatial...], [c, o / groups, window...], [n, o, spatial...]
    inner_product,           ///< [n, c, spatial...], [o, c, spatial...], [n, o]
    gemm,                    ///< [batch..., m, k], [batch..., k, n], [batch..., m, n]; the batch axes broadcast
  };

  enum class AutoPad { none, same_upper, same_lower };

  struct Activation {
    enum class Kind {
      none,
      relu,
      clip,          ///< Between `a` and `b`.
      leaky_relu,    ///< With the slope `a`.
      elu,           ///< With the factor `a`.
      hard_sigmoid,  ///< `a * x + b`, clipped to between 0 and 1.
      hard_swish,
      sigmoid,
      silu,
      tanh,
      softplus,
      mish,
      gelu,
      gelu_tanh,
    };

    Kind kind = Kind::none;
    /// By default as in ONNX's operator of that name.
    std::optional<float> a = std::nullopt;
    std::optional<float> b = std::nullopt;
  };

  /// How blocks may share the depth of the product. Each way gives the same bits on every run.
  struct Split {
    enum class Kind { automatic, none, cluster, workspace };

    Kind kind = Kind::automatic;
    /// At most so many parts; 0 leaves the number open.
    std::int64_t parts = 0;
    /// In a workspace, each part but the last takes a multiple of this much of the depth.
    std::int64_t multiple = 1;
  };

  Product product = Product::convolution;
  TensorDescriptor input{};
  TensorDescriptor weights{};
  /// Its shape may be left empty.
  TensorDescriptor output{};
  /// Both broadcast to the output as in NumPy, except that a vector has one element for each of `o` (`n` in a GEMM).
  std::optional<TensorDescriptor> bias{};
  std::optional<TensorDescriptor> residual{};
  float alpha = 1;
  /// As in BLAS, a term whose factor is 0 is not read.
  float beta = 1;
  float gamma = 1;
  Activation activation{};

  /// A convolution's attributes, as in ONNX. Empty lists have ONNX's defaults.
  Dims strides{};
  Dims dilations{};
  Dims pads{};
  Dims output_padding{};
  AutoPad auto_pad = AutoPad::none;
  std::int64_t groups = 1;

  Split split{};

  /// Throws, or does not compile, if the input, the weights and the attributes do not go together.
  constexpr Dims output_shape() const {
    require(input.shape.size() >= 2 && weights.shape.size() >= 2, "the input and the weights need two axes or more");
    require(lie_between(input.shape, 1) && lie_between(weights.shape, 1), "sizes must be from 1 to 2^30");
    if (product == Product::gemm) return gemm_shape();
    require(input.shape.size() == weights.shape.size(), "the input and the weights must have the same rank");
    if (product != Product::inner_product) return convolution_shape();
    require(std::equal(input.shape.begin() + 1, input.shape.end(), weights.shape.begin() + 1),
            "the input and the weights must agree in all axes but the first");
    return {input.shape[0], weights.shape[0]};
  }

  /// The multiplications and additions of the product, counting those with padding.
  constexpr double operations() const {
    const double results = count(output_shape());
    if (product == Product::gemm) return 2 * results * static_cast<double>(input.shape[input.shape.size() - 1]);
    const double uses = product == Product::transposed_convolution ? count(input.shape) : results;
    return 2 * uses * count(weights.shape) / static_cast<double>(weights.shape[0]);
  }

  /// What reading each element of each operand once, and writing the output, moves.
  constexpr double bytes() const {
    return bytes_of(input) + bytes_of(weights) + bytes_of({output.type, output_shape()}) +
           (bias && beta != 0 ? bytes_of(*bias) : 0) + (residual && gamma != 0 ? bytes_of(*residual) : 0);
  }

 private:
  static constexpr void require(bool condition, const char* message) {
    if (!condition) throw Error(ErrorKind::invalid, message);
  }

  static constexpr bool lie_between(const Dims& numbers, std::int64_t low, std::int64_t high = 1 << 30) {
    return std::ranges::all_of(numbers, [=](std::int64_t number) { return number >= low && number <= high; });
  }

  static constexpr double count(const Dims& shape, const Dims& steps = {}) {
    double elements = 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      elements *= axis < steps.size() && steps[axis] == 0 ? 1 : static_cast<double>(shape[axis]);
    return elements;
  }

  static constexpr double bytes_of(const TensorDescriptor& tensor) {
    using enum DataType;
    const int size = tensor.type == int8 || tensor.type == uint8         ? 1
                     : tensor.type == float16 || tensor.type == bfloat16 ? 2
                                                                         : 4;
    return size * count(tensor.shape, tensor.strides);
  }

  constexpr Dims gemm_shape() const {
    const auto from_end = [](const Dims& shape, std::size_t place) {
      return place <= shape.size() ? shape[shape.size() - place] : 1;
    };
    require(from_end(input.shape, 1) == from_end(weights.shape, 2), "the input's columns must match the weights' rows");
    Dims shape;
    for (std::size_t place = std::max(input.shape.size(), weights.shape.size()); place > 2; --place) {
      const std::int64_t left = from_end(input.shape, place);
      const std::int64_t right = from_end(weights.shape, place);
      require(left == right || left == 1 || right == 1, "the batch axes do not broadcast");
      shape.push_back(std::max(left, right));
    }
    shape.push_back(from_end(input.shape, 2));
    shape.push_back(from_end(weights.shape, 1));
    return shape;
  }

  constexpr Dims convolution_shape() const {
    const bool transposed = product == Product::transposed_convolution;
    const std::size_t rank = input.shape.size() - 2;
    const auto suits = [](const Dims& list, std::size_t size, std::int64_t least) {
      return list.empty() || (list.size() == size && lie_between(list, least));
    };
    require(rank >= 1 && rank <= 3, "a convolution has one to three spatial axes");
    require(suits(strides, rank, 1) && suits(dilations, rank, 1), "each axis needs a positive stride and dilation");
    require(suits(pads, auto_pad == AutoPad::none ? 2 * rank : 0, 0), "each axis needs two pads, or else auto_pad");
    require(suits(output_padding, transposed ? rank : 0, 0), "output_padding is per axis of a transposed convolution");
    require(groups >= 1 && input.shape[1] % groups == 0 && weights.shape[0] % groups == 0,
            "the groups must divide the channels and the filters");
    require(transposed ? weights.shape[0] == input.shape[1] : weights.shape[1] == input.shape[1] / groups,
            "the weights do not match the input's channels");

    Dims shape{input.shape[0], transposed ? weights.shape[1] * groups : weights.shape[0]};
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const std::int64_t extent = input.shape[2 + axis];
      const std::int64_t stride = strides.empty() ? 1 : strides[axis];
      const std::int64_t span = (weights.shape[2 + axis] - 1) * (dilations.empty() ? 1 : dilations[axis]) + 1;
      const std::int64_t padding = pads.empty() ? 0 : pads[axis] + pads[rank + axis];
      if (auto_pad != AutoPad::none) {
        shape.push_back(transposed ? extent * stride : (extent + stride - 1) / stride);
      } else if (transposed) {
        shape.push_back((extent - 1) * stride + span + (output_padding.empty() ? 0 : output_padding[axis]) - padding);
      } else {
        shape.push_back(span <= extent + padding ? (extent + padding - span) / stride + 1 : 0);
      }
    }
    require(lie_between(shape, 1), "the window and the pads leave no output, or too much");
    return shape;
  }
};

/// The operands that never change. A layer transforms them once, and keeps them on the GPU.
struct LayerConstants {
  /// Each holds its elements where its descriptor's strides say, whatever its own shape.
  std::optional<Tensor> weights{};
  std::optional<Tensor> bias{};
  /// If given, a further factor beside `alpha` for each of `o`, such as the scales of int8 weights.
  std::vector<float> scales{};
};

// NOLINTEND(readability-redundant-member-init)

/// The device memory of one call. What the layer lacks or has as a constant stays null.
struct LayerPointers {
  const void* input = nullptr;
  /// It shares no element with an operand, except that it may be the residual if both have the same descriptor.
  void* output = nullptr;
  const void* weights = nullptr;
  const void* bias = nullptr;
  const void* residual = nullptr;
  /// Layer::workspace_bytes() of scratch memory, aligned to 256 bytes. It keeps nothing between calls.
  void* workspace = nullptr;
};

/// A layer's kernels, compiled and tuned for one GPU. Its calls must not overlap, on the host or on the GPU, and it
/// must outlive them and any graph that has captured one.
class Layer {
 public:
  /// The options about ONNX nodes, fusion and fallback do not apply. With Options::target, the pointers are the host's
  /// and enqueue() plays that GPU's plan there.
  explicit Layer(const LayerDescriptor& descriptor, const LayerConstants& constants = {}, const Options& options = {});
  Layer(Layer&& other) noexcept;
  Layer& operator=(Layer&& other) noexcept;
  ~Layer();

  /// At most Options::workspace_limit.
  std::int64_t workspace_bytes() const;
  /// The launches of one call. A "copy" among them converts an operand that the kernel cannot use as it is.
  std::vector<KernelInfo> kernels() const;

  /// Adds the layer to `stream`, a cudaStream_t, which may be capturing. It allocates no GPU memory, and does not wait.
  void enqueue(const LayerPointers& pointers, void* stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace inferfuse
