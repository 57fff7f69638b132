#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "importers/onnx/file/mapped_file.h"
#include "importers/onnx/size_tables.h"
#include "inferfuse/metadata.h"

namespace inferfuse {

class SizeTrace;

/// A dimension as the file declares it: a size, or a free one that may have a name.
struct DeclaredDimension {
  std::optional<std::int64_t> size;
  std::string symbol;
};

struct DeclaredTensor {
  std::string name;
  DataType type = DataType::float32;
  /// Absent if the file does not declare the rank.
  std::optional<std::vector<DeclaredDimension>> shape;
};

/// Where lowering stopped to ask for a value. It is immutable, so it can be resumed with several answers.
class Continuation;

/// A stretch of the model as a graph. Most models are one stage. Where lowering needs the contents of a value that
/// is no constant, such as a shape given as an input, the stage ends there.
struct Stage {
  /// The first stage takes the model's inputs, and the last one gives the model's outputs. An earlier stage gives
  /// the next stage's inputs and then, as its last output, the value asked for.
  std::unique_ptr<Graph> graph;
  /// Null for the last stage.
  std::shared_ptr<const Continuation> next;
  /// Whether it draws random numbers. If so the graph has one more input, after the others: a random_key().
  bool is_random = false;
  /// With free sizes, the graph's very last inputs may be tensors that follow from those.
  std::vector<SizeTable> tables;
};

/// The optional inputs that a run feeds, as ascending positions in OnnxModel::optional_inputs().
using FedInputs = std::vector<std::size_t>;

/// All that a model is read from.
struct OnnxBytes {
  importer::MappedFile model;
  /// The files of external data, by the locations that the model gives.
  std::map<std::string, importer::MappedFile> external;
};

/// A parsed ONNX model. It is immutable.
class OnnxModel {
 public:
  /// Throws one error that lists every unsupported operator.
  explicit OnnxModel(const std::filesystem::path& file);
  /// `name` stands for the model in messages.
  OnnxModel(const std::string& name, const OnnxBytes& bytes);

  const OnnxBytes& bytes() const;

  /// The inputs that no initializer provides.
  const std::vector<DeclaredTensor>& inputs() const;
  /// The inputs that have an initializer as their default.
  const std::vector<DeclaredTensor>& optional_inputs() const;
  const std::vector<DeclaredTensor>& outputs() const;
  int node_count() const;
  /// The name of the node that one of Node::origins stands for. Nodes without one get a name such as "Conv#12".
  const std::string& node_name(int origin) const;
  /// Its operator, such as "Conv" or "com.microsoft.Gelu".
  std::string node_type(int origin) const;
  /// The names of its results.
  const std::vector<std::string>& node_outputs(int origin) const;
  /// The version of each domain. The default domain's name is empty.
  const std::map<std::string, std::int64_t>& opsets() const;
  const Metadata& metadata() const;
  /// The types of the main graph's initializers, and of the tensors in its Constant nodes.
  std::vector<TensorType> weight_types() const;

  /// Lowers the first stage for inputs of these types: those of inputs() and then those that `fed` names.
  /// Given a trace, whose arguments are all those types' dimensions, the ones that the model leaves open are its sizes.
  Stage lower(TensorTypes inputs, const FedInputs& fed = {}, SizeTrace* trace = nullptr) const;
  /// Lowers the next stage, given the value that the stage before it asked for.
  /// If that stage had a trace, so must this. Its arguments are the earlier ones, and then `answer_sizes` more: the
  /// answer's integers, which then become sizes, or none.
  Stage resume(const Continuation& continuation, const Tensor& answer, SizeTrace* trace = nullptr,
               std::size_t answer_sizes = 0) const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace inferfuse
