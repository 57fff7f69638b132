// Models of a single node, and short ways to write their tensors.
#pragma once

#include <optional>

#include "tests/importers/onnx_harness.h"

namespace inferfuse::onnx_test {

using Inputs = std::vector<std::optional<Tensor>>;
constexpr std::nullopt_t omitted = std::nullopt;

/// One node whose first input is the model's and whose others are initializers, or all inputs of the model.
struct OneNode {
  std::string type;
  Inputs inputs;
  OnnxBuilder::Attributes attributes;
  int opset = 21;

  OnnxBuilder build(const std::vector<DataType>& outputs, std::vector<Tensor>& fed, bool feed_all) const {
    OnnxBuilder model(opset);
    OnnxBuilder::Names names;
    for (const std::optional<Tensor>& input : inputs) {
      const std::string name = "x" + std::to_string(names.size());
      const bool feeds = input && (feed_all || names.empty());
      names.push_back(!input ? "" : feeds ? model.input(name, type_of(*input)) : model.initializer(*input));
      if (feeds) fed.push_back(*input);
    }
    OnnxBuilder::Names results;
    for (const DataType output : outputs) {
      results.push_back("y" + std::to_string(results.size()));
      model.output(results.back(), output);
    }
    model.node_with_outputs(type, names, results, attributes);
    return model;
  }

  /// Whether the node gives these outputs both ways.
  testing::AssertionResult gives_all(const std::vector<Tensor>& expected) const {
    std::vector<DataType> types;
    types.reserve(expected.size());
    for (const Tensor& tensor : expected) types.push_back(tensor.type());
    for (const bool feed_all : {false, true}) {
      std::vector<Tensor> fed;
      const OnnxBuilder model = build(types, fed, feed_all);
      const Outcome outcome = run(model, fed);
      for (std::size_t index = 0; index < expected.size(); ++index) {
        testing::AssertionResult result = same(outcome.outputs.at(index), expected[index]);
        if (!result) return result << " in output " << index;
      }
    }
    return testing::AssertionSuccess();
  }

  testing::AssertionResult gives(const Tensor& expected) const { return gives_all({expected}); }

  std::string operators() const {
    std::vector<Tensor> fed;
    const OnnxBuilder model = build({inputs.at(0)->type()}, fed, false);
    return lowered_operators(model, fed);
  }

  void run_once(DataType output = DataType::float32) const {
    std::vector<Tensor> fed;
    const OnnxBuilder model = build({output}, fed, true);
    run(model, fed);
  }
};

inline OneNode node(std::string type, Inputs inputs, OnnxBuilder::Attributes attributes = {}, int opset = 21) {
  return {std::move(type), std::move(inputs), std::move(attributes), opset};
}

inline Tensor list(const std::vector<double>& values, DataType type = DataType::float32) {
  return make_tensor(type, {std::ssize(values)}, values);
}

inline Tensor scalar(double value, DataType type = DataType::float32) { return make_tensor(type, {}, {value}); }

/// One image of one channel.
inline Tensor signal(const std::vector<double>& values) { return floats({1, 1, std::ssize(values)}, values); }

}  // namespace inferfuse::onnx_test
