// What the tests of inspecting, profiling and verifying share. GPU plans are played on the host.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <stdexcept>

#include "graph/tensors/element.h"
#include "inferfuse/analysis.h"
#include "tests/support/onnx_builder.h"

namespace inferfuse::analysis_tests {

using Names = std::vector<std::string>;
using enum DataType;

inline const Options on_cpu{.device = Device::cpu};
inline const Options hopper{.target = "sm_90"};
inline const Options hopper_fp16{.precision = Precision::fp16, .target = "sm_90"};

inline Tensor filled(const Shape& shape, double value, DataType type = float32) {
  return make_tensor(type, shape, std::vector<double>(element_count(shape), value));
}

/// Values of both signs that float16 cannot hold exactly.
inline Tensor varied(const Shape& shape) {
  std::vector<double> values(element_count(shape));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<double>(i * i));
  return make_tensor(float32, shape, values);
}

/// Builds a model whose nodes are named after their results.
class Analysis : public testing::Test {
 protected:
  void input(const std::string& name, const Tensor& tensor) { inputs[onnx.input(name, type_of(tensor))] = tensor; }
  std::string weights(const Tensor& tensor) { return onnx.initializer(tensor); }
  void node(const std::string& name, const std::string& type, const Names& operands,
            const OnnxBuilder::Attributes& attributes = {}) {
    onnx.node_with_outputs(type, operands, {name}, attributes);
  }

  /// y = relu(relu(x w1 + b) w2) w3, with 32 rows of 64, 128, 16 and 8 columns.
  void perceptron(const std::function<Tensor(const Shape&)>& make = varied) {
    input("x", make({32, 64}));
    node("first", "MatMul", {"x", weights(make({64, 128}))});
    node("biased", "Add", {"first", weights(make({128}))});
    node("hidden", "Relu", {"biased"});
    node("second", "MatMul", {"hidden", weights(make({128, 16}))});
    node("narrow", "Relu", {"second"});
    node("y", "MatMul", {"narrow", weights(make({16, 8}))});
    onnx.output("y");
  }

  Model load(const Options& options) const { return Model(onnx.save().path(), options); }

  /// Without the copies, which are a back end's own business.
  std::vector<KernelDetail> kernels(const Options& options) const {
    std::vector<KernelDetail> all = inspect(load(options), inputs).plan.kernels;
    std::erase_if(all, [](const KernelDetail& kernel) { return kernel.operation == "copy"; });
    return all;
  }

  KernelDetail kernel_of(const std::string& name, const Options& options = hopper) const {
    for (const KernelDetail& kernel : kernels(options)) {
      if (std::ranges::count(kernel.onnx_nodes, name) > 0) return kernel;
    }
    throw std::runtime_error("no kernel does " + name);
  }

  std::string refusal(const Options& options) const {
    try {
      profile(load(options), inputs, {.iterations = 1});
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::invalid);
      return error.what();
    }
    return "no error";
  }

  OnnxBuilder onnx;
  NamedTensors inputs;
};

}  // namespace inferfuse::analysis_tests
