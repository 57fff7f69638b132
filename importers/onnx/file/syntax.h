// An ONNX file as plain data, so that nothing outside this folder includes protobuf.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "graph/ir/constant.h"
#include "importers/onnx/model.h"

namespace inferfuse::importer {

class ExternalData;
struct OnnxGraph;

/// In a function's body, stands for the attribute of this name that the caller gives.
struct AttributeReference {
  std::string name;
};

/// Stands for a value that inferfuse cannot hold, such as a tensor of strings.
struct UnsupportedValue {
  std::string reason;
};

/// std::monostate is a value that no operator reads, such as a type.
using Attribute = std::variant<std::monostate, std::int64_t, float, std::string, std::vector<std::int64_t>,
                               std::vector<float>, std::vector<std::string>, Constant, std::shared_ptr<const OnnxGraph>,
                               AttributeReference, UnsupportedValue>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct OnnxNode {
  /// Never empty.
  std::string name;
  /// Its place among its graph's nodes in the file.
  int position = 0;
  /// Empty for the default domain.
  std::string domain;
  std::string type;
  std::string overload;
  /// An empty name is an optional input or output that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
};

/// An input or output of a graph.
struct Declaration {
  DeclaredTensor tensor;
  /// Whether the file declares a tensor of a supported type. If not, only the name is known.
  bool typed = false;
};

struct Initializer {
  std::string name;
  /// Absent if its type is unsupported.
  std::optional<Constant> value;
};

struct OnnxGraph {
  /// Without those that initializers provide.
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<Initializer> initializers;
  /// In an order that can be run.
  std::vector<OnnxNode> nodes;
  /// The names that it uses and does not define, which enclosing graphs must.
  std::vector<std::string> captures;
  /// The inputs that have an initializer as their default.
  std::vector<Declaration> optional_inputs;
};

/// The version of each domain.
using Opsets = std::map<std::string, std::int64_t>;

struct OnnxFunction {
  OnnxGraph body;
  Opsets opsets;
  Attributes defaults;
};

/// A domain, a name and an overload.
using FunctionName = std::tuple<std::string, std::string, std::string>;

/// One thing that inferfuse lacks, and the part of the model that needs it.
struct Gap {
  std::string reason;
  std::string place;
};

struct OnnxFile {
  OnnxGraph graph;
  Opsets opsets;
  std::map<FunctionName, OnnxFunction> functions;
  /// The inputs, outputs and initializers whose types are unsupported.
  std::vector<Gap> gaps;
  Metadata metadata;
};

OnnxFile read_onnx_file(const FileBytes& file, ExternalData& external);

}  // namespace inferfuse::importer
