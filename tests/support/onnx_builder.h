// Makes ONNX files for tests, from text or node by node.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "graph/tensors/shape.h"

namespace inferfuse {

/// A model file in a temporary folder of its own, which goes with the last copy of this object.
class TemporaryModel {
 public:
  explicit TemporaryModel(const std::string& contents);

  const std::filesystem::path& path() const { return *path_; }

 private:
  std::shared_ptr<const std::filesystem::path> path_;
};

/// Copies share one model.
class OnnxBuilder {
 public:
  using Names = std::vector<std::string>;
  using Attribute = std::variant<std::int64_t, float, std::string, Shape, std::vector<float>, Tensor>;
  using Attributes = std::map<std::string, Attribute>;

  /// An empty model.
  explicit OnnxBuilder(int opset = 17);
  /// A model in ONNX's textual syntax, without its header: `g (float[N,3] x) => (float[] y) { y = Relu(x) }`.
  /// `float[]` has any rank and `float` is a scalar. Functions may follow the graph.
  explicit OnnxBuilder(const std::string& text, int opset = 17);

  /// A negative size is a free dimension. Returns `name`.
  std::string input(const std::string& name, const TensorType& type);
  void output(const std::string& name, DataType type = DataType::float32);
  /// Returns its name, which is made up if `name` is empty.
  std::string initializer(const Tensor& tensor, const std::string& name = "");
  /// Adds a node of one output. Returns the name of both, such as "Conv_3". `type` may be "com.microsoft.Gelu".
  std::string node(const std::string& type, const Names& inputs, const Attributes& attributes = {});
  /// Adds a node that is named after its first output.
  void node_with_outputs(const std::string& type, const Names& inputs, const Names& outputs,
                         const Attributes& attributes = {});
  /// Merges in a ModelProto in protobuf's text format, which can say anything, valid or not.
  void merge(const std::string& text);

  std::string bytes() const;
  TemporaryModel save() const { return TemporaryModel(bytes()); }

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace inferfuse
