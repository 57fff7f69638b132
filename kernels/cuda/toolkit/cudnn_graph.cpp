#include "kernels/cuda/toolkit/cudnn_graph.h"

#include <cmath>

namespace inferfuse::cuda::cudnn {
namespace {

using enum LibraryCall::Slot;

Code code_of(DataType type) {
  if (type == DataType::float16) return CUDNN_DATA_HALF;
  if (type == DataType::bfloat16) return CUDNN_DATA_BFLOAT16;
  return type == DataType::float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

Code mode_of(Primitive primitive) {
  // clang-format off
  switch (primitive) {
    case Primitive::add: return CUDNN_POINTWISE_ADD;
    case Primitive::sub: return CUDNN_POINTWISE_SUB;
    case Primitive::mul: return CUDNN_POINTWISE_MUL;
    case Primitive::div: return CUDNN_POINTWISE_DIV;
    case Primitive::min: return CUDNN_POINTWISE_MIN;
    case Primitive::max: return CUDNN_POINTWISE_MAX;
    case Primitive::neg: return CUDNN_POINTWISE_NEG;
    case Primitive::abs: return CUDNN_POINTWISE_ABS;
    case Primitive::sqrt: return CUDNN_POINTWISE_SQRT;
    case Primitive::exp: return CUDNN_POINTWISE_EXP;
    case Primitive::log: return CUDNN_POINTWISE_LOG;
    case Primitive::sigmoid: return CUDNN_POINTWISE_SIGMOID_FWD;
    case Primitive::erf: return CUDNN_POINTWISE_ERF;
    case Primitive::tanh: return CUDNN_POINTWISE_TANH_FWD;
    default: failed("cuDNN has no node for {}", to_string(primitive));
  }
  // clang-format on
}

/// Each node is made without its output, which is virtual if another node follows and otherwise the call's result.
class Builder {
 public:
  explicit Builder(const LibraryCall& call)
      : call_(call),
        arithmetic_(call.left.layout.element == DataType::float64 ? DataType::float64 : DataType::float32) {}

  Operations build() {
    call_.window.empty() ? multiply() : convolve();
    call_.compiles ? add_sums() : add_ready_made_sums();
    if (call_.epilogue.activation == FusedEpilogue::Activation::relu) rectify();
    if (!call_.tail.is_identity()) add_tail();
    close(in_memory(result_slot));
    return std::move(operations_);
  }

 private:
  enum class Kind : std::uint8_t { in_memory, on_chip, on_host };

  Descriptor tensor(const Layout& layout, Kind kind) {
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, ++last_number_)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, code_of(layout.element))
        .set_all(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, layout.shape)
        .set_all(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, layout.strides)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, std::int64_t{16})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, kind == Kind::on_chip)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, kind == Kind::on_host)
        .finalise("describing a tensor");
  }

  Descriptor in_memory(std::size_t slot) {
    operations_.slots[last_number_ + 1] = slot;
    return tensor(pin(call_.operands().at(slot).layout), Kind::in_memory);
  }

  Descriptor scalar(double value) {
    operations_.scalars[last_number_ + 1] = static_cast<float>(value);
    return tensor(Layout::dense({DataType::float32, Shape(call_.result.layout.rank(), 1)}), Kind::on_host);
  }

  /// The output of the latest node, for another to read.
  Descriptor latest() {
    if (open_output_) {
      Layout layout = pin(call_.result.layout);
      layout.element = arithmetic_;
      latest_ = tensor(layout, Kind::on_chip);
      close(*latest_);
    }
    return *latest_;
  }

  void open(const Descriptor& node, Code output) {
    operations_.nodes.push_back(node);
    open_output_ = output;
  }

  void close(const Descriptor& output) {
    operations_.nodes.back().set(*open_output_, {output}).finalise("describing an operation");
    open_output_.reset();
  }

  void set_scale(Descriptor& node, Code name, double value) const {
    arithmetic_ == DataType::float64 ? node.set(name, CUDNN_TYPE_DOUBLE, value)
                                     : node.set(name, CUDNN_TYPE_FLOAT, static_cast<float>(value));
  }

  void convolve() {
    Descriptor convolution(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    convolution.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, code_of(arithmetic_))
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::ssize(call_.window));
    for (const auto& [name, member] : {std::pair(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &WindowAxis::stride),
                                       {CUDNN_ATTR_CONVOLUTION_DILATIONS, &WindowAxis::dilation},
                                       {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &WindowAxis::pad_before},
                                       {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &WindowAxis::pad_after}}) {
      Shape values;
      for (const WindowAxis& axis : call_.window) values.push_back(axis.*member);
      convolution.set_all(name, CUDNN_TYPE_INT64, values);
    }
    // The number of groups follows from the shapes.
    Descriptor node(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    node.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {convolution.finalise("describing a convolution")})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {in_memory(left_slot)})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {in_memory(right_slot)});
    set_scale(node, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, call_.compiles ? 1 : call_.epilogue.alpha);
    set_scale(node, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0);
    open(node, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y);
  }

  void multiply() {
    Descriptor product(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    product.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, code_of(arithmetic_));
    open(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
             .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, {product.finalise("describing a product")})
             .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, {in_memory(left_slot)})
             .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, {in_memory(right_slot)}),
         CUDNN_ATTR_OPERATION_MATMUL_CDESC);
  }

  Descriptor function(Code mode) const {
    return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
        .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, code_of(arithmetic_));
  }

  void apply(Descriptor pointwise, const std::vector<Descriptor>& arguments) {
    Descriptor node(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    node.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {pointwise.finalise("describing a function")})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {arguments[0]});
    if (arguments.size() > 1) node.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {arguments[1]});
    open(node, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
  }

  /// The ready-made kernels match one pattern: a scaled sum, then a bias. A factor of 0 leaves the sum out.
  void add_ready_made_sums() {
    if (call_.epilogue.is_identity()) return;
    apply(function(CUDNN_POINTWISE_ADD), {latest(), in_memory(residual_slot)});
    set_scale(operations_.nodes.back(), CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, call_.epilogue.beta);
    if (call_.epilogue.bias) apply(function(CUDNN_POINTWISE_ADD), {latest(), in_memory(bias_slot)});
  }

  /// For the run-time compiler each scale is a node.
  void add_sums() {
    const FusedEpilogue& epilogue = call_.epilogue;
    if (epilogue.alpha != 1) apply(function(CUDNN_POINTWISE_MUL), {latest(), scalar(epilogue.alpha)});
    if (epilogue.bias) apply(function(CUDNN_POINTWISE_ADD), {latest(), in_memory(bias_slot)});
    if (!epilogue.residual) return;
    const Descriptor sum = latest();
    if (epilogue.beta != 1) apply(function(CUDNN_POINTWISE_MUL), {in_memory(residual_slot), scalar(epilogue.beta)});
    apply(function(CUDNN_POINTWISE_ADD), {sum, epilogue.beta != 1 ? latest() : in_memory(residual_slot)});
  }

  void rectify() {
    Descriptor relu = function(CUDNN_POINTWISE_RELU_FWD);
    if (std::isfinite(call_.epilogue.ceiling))
      relu.set(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_DOUBLE, call_.epilogue.ceiling);
    apply(relu, {latest()});
  }

  void add_tail() {
    const std::vector<Step>& steps = call_.tail.expression.steps();
    const Descriptor start = latest();
    std::vector<Descriptor> values;
    for (const Step& step : steps) {
      auto [a, b, unused] = step.arguments;
      if (step.primitive == Primitive::literal) {
        values.push_back(scalar(step.number()));
      } else if (step.primitive == Primitive::operand) {
        values.push_back(a == 0 ? start : in_memory(tail_slot + a - 1));
      } else {
        // cuDNN would rather broadcast its second argument.
        const bool commutes =
            arity(step.primitive) == 2 && step.primitive != Primitive::sub && step.primitive != Primitive::div;
        if (commutes && arity(steps[a].primitive) == 0 && values[a].get() != start.get()) std::swap(a, b);
        apply(function(mode_of(step.primitive)),
              arity(step.primitive) == 2 ? std::vector{values[a], values[b]} : std::vector{values[a]});
        if (&step != &steps.back()) values.push_back(latest());
      }
    }
  }

  const LibraryCall& call_;
  DataType arithmetic_;
  Operations operations_;
  std::int64_t last_number_ = 0;
  /// The attribute that the latest node still lacks.
  std::optional<Code> open_output_;
  std::optional<Descriptor> latest_;
};

}  // namespace

Operations describe(const LibraryCall& call) { return Builder(call).build(); }

}  // namespace inferfuse::cuda::cudnn
