#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "importers/onnx/file/file_bytes.h"
#include "importers/onnx/stage.h"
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

/// The optional inputs that a run feeds, as ascending positions in OnnxModel::optional_inputs().
using FedInputs = std::vector<std::size_t>;

/// All that a model is read from.
struct OnnxBytes {
  importer::FileBytes model;
  /// The files of external data, by the locations that the model gives.
  std::map<std::string, importer::FileBytes> external;
};

/// A parsed ONNX model. It is immutable.
class OnnxModel {
 public:
  /// Throws one error that lists every unsupported operator.
  explicit OnnxModel(const std::filesystem::path& file);
  /// Likewise for a file that is already open.
  OnnxModel(const std::filesystem::path& file, const importer::FileBytes& contents);
  /// `name` stands for the model in messages.
  OnnxModel(const std::string& name, const OnnxBytes& bytes);

  /// What messages call it.
  const std::string& name() const;
  const OnnxBytes& bytes() const;

  /// The inputs that no initializer provides.
  const std::vector<DeclaredTensor>& inputs() const;
  /// The inputs that have an initializer as their default.
  const std::vector<DeclaredTensor>& optional_inputs() const;
  const std::vector<DeclaredTensor>& outputs() const;
  /// Those of the main graph come first, and then those of the subgraphs of If, Loop and Scan.
  int node_count() const;
  /// The node whose subgraph holds this one. It has a lower number.
  std::optional<int> node_parent(int origin) const;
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
  /// Lowers a sequel. If the stage before had a trace, so must this. Its arguments are the earlier ones, and then the
  /// dimensions of the new inputs, or the answer's integers if those are to become sizes.
  Stage resume(const Reply& reply, SizeTrace* trace = nullptr, bool answer_is_sizes = false) const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace inferfuse
