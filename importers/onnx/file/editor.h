#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "importers/onnx/model.h"

namespace inferfuse::importer {

/// The ranks of some values of the main graph, by name.
using Ranks = std::map<std::string, std::int64_t>;

/// The way to a subgraph: at each level, the position of a node and the name of its attribute. Empty for the main
/// graph.
using Scope = std::vector<std::pair<int, std::string>>;

/// Changes the graphs of an ONNX model, and keeps the rest of the file as it is. Copies share the weights, so
/// variants of a model are cheap. A node is known by its OnnxNode::position, which adding nodes does not change.
class OnnxEditor {
 public:
  using Names = std::vector<std::string>;
  using Attributes = std::map<std::string, std::int64_t>;

  /// `model` must have loaded. Nodes without a name get the one that OnnxModel has for them.
  explicit OnnxEditor(const OnnxModel& model);
  OnnxEditor(const OnnxEditor& other);
  OnnxEditor& operator=(const OnnxEditor&) = delete;
  ~OnnxEditor();

  /// Rewrites the nodes for a later version of the default domain, up to 19. Positions change. Before version 13, a
  /// softmax whose result is in `ranks` may be spared two reshapes.
  void raise_opset(std::int64_t version, const Ranks& ranks);

  /// Later calls add and change nodes in that graph. Initializers always go to the main one.
  void work_in(Scope scope);

  /// Returns its name, which starts with `name`. If `element` is set, it is the TensorProto.DataType of the bytes.
  std::string add_initializer(const std::string& name, const Tensor& tensor, int element = 0);
  /// As add_initializer, but a tensor that is equal to an earlier one of this function gets that one's name.
  std::string share_initializer(const std::string& name, const Tensor& tensor);
  /// Returns the name of its one output, which starts with `name`. `type` may be "com.microsoft.MatMulNBits".
  std::string add_node(const std::string& name, const std::string& type, const Names& inputs,
                       const Attributes& attributes = {});
  /// Adds a node like that one, with other inputs. Returns the names of its outputs.
  Names copy_node(int position, const Names& inputs);
  /// Keeps only the node's name and outputs.
  void redefine_node(int position, const std::string& type, const Names& inputs, const Attributes& attributes = {});
  void set_input(int position, int index, const std::string& value);
  /// Replaces the model's outputs.
  void set_outputs(const std::map<std::string, DataType>& outputs);

  /// The model with all its nodes, each at its position.
  OnnxBytes bytes() const;
  /// Writes it with its nodes in order, less whatever no output needs. Weights that do not fit into protobuf's 2 GiB,
  /// or into `most_inline` bytes, go to weights_file(file). Returns the number of bytes written.
  std::int64_t save(const std::filesystem::path& file, std::int64_t most_inline = std::int64_t{2000} << 20) const;
  static std::filesystem::path weights_file(std::filesystem::path file) { return file += ".data"; }

  /// Drops whatever no output needs, and puts the nodes in order. Positions change.
  void tidy();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace inferfuse::importer
