#include "importers/onnx/file/syntax.h"

#include <unordered_set>

#include "graph/support/fail.h"
#include "importers/onnx/file/decode_tensor.h"
#include "importers/onnx/file/element_type.h"
#include "importers/onnx/file/parse_model.h"
#include "importers/onnx/file/sort_nodes.h"
#include "importers/onnx/limits.h"

namespace inferfuse::importer {
namespace {

template <class T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

// Fields that are newer than the ONNX of some supported systems, where they parse as unknown ones.
constexpr int node_overload_field = 8;
constexpr int function_defaults_field = 11;
constexpr int function_overload_field = 13;

std::vector<std::string> unknown_fields(const google::protobuf::UnknownFieldSet& fields, int number) {
  std::vector<std::string> values;
  for (int index = 0; index < fields.field_count(); ++index) {
    const google::protobuf::UnknownField& field = fields.field(index);
    if (field.number() == number && field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) {
      values.emplace_back(field.length_delimited());
    }
  }
  return values;
}

template <class Proto>
std::string overload_of(const Proto& proto, int field) {
  if constexpr (requires { proto.overload(); }) {
    return proto.overload();
  } else {
    const std::vector<std::string> values = unknown_fields(proto.unknown_fields(), field);
    return values.empty() ? "" : values.back();
  }
}

template <class Proto>
Repeated<onnx::AttributeProto> defaults_of(const Proto& function) {
  if constexpr (requires { function.attribute_proto(); }) {
    return function.attribute_proto();
  } else {
    Repeated<onnx::AttributeProto> defaults;
    for (const std::string& bytes : unknown_fields(function.unknown_fields(), function_defaults_field)) {
      if (!defaults.Add()->ParseFromString(bytes)) invalid("an attribute's default is corrupt");
    }
    return defaults;
  }
}

std::string decode_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

Opsets decode_opsets(const Repeated<onnx::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const onnx::OperatorSetIdProto& entry : imports) {
    // The specification binds nodes to the highest version imported.
    std::int64_t& version = opsets[decode_domain(entry.domain())];
    version = std::max(version, entry.version());
  }
  return opsets;
}

Metadata decode_metadata(const onnx::ModelProto& proto) {
  Metadata metadata{.producer_name = proto.producer_name(),
                    .domain = proto.domain(),
                    .description = proto.doc_string(),
                    .graph_name = proto.graph().name(),
                    .graph_description = proto.graph().doc_string(),
                    .version = proto.model_version()};
  for (const auto& entry : proto.metadata_props()) metadata.properties[entry.key()] = entry.value();
  return metadata;
}

Declaration decode_declaration(const onnx::ValueInfoProto& proto) {
  const onnx::TypeProto::Tensor& declared = proto.type().tensor_type();
  const std::optional<DataType> type = find_element_type(declared.elem_type());
  DeclaredTensor tensor{proto.name(), type.value_or(DataType::float32)};
  if (declared.has_shape()) {
    std::vector<DeclaredDimension>& shape = tensor.shape.emplace();
    for (const onnx::TensorShapeProto::Dimension& dimension : declared.shape().dim()) {
      // Several exporters write -1 for a free dimension.
      const bool fixed = dimension.has_dim_value() && dimension.dim_value() >= 0;
      shape.push_back({fixed ? std::optional(dimension.dim_value()) : std::nullopt, dimension.dim_param()});
    }
  }
  return {std::move(tensor), type.has_value()};
}

/// An initializer that is also listed as an input is that input's default. Takes those inputs out of the graph.
std::vector<Declaration> take_optional_inputs(onnx::GraphProto& graph) {
  std::unordered_set<std::string_view> provided;
  for (const auto& tensor : graph.initializer()) provided.insert(tensor.name());
  for (const auto& tensor : graph.sparse_initializer()) provided.insert(tensor.values().name());
  Repeated<onnx::ValueInfoProto> inputs;
  std::vector<Declaration> optional;
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (provided.contains(input.name())) {
      optional.push_back(decode_declaration(input));
    } else {
      *inputs.Add() = input;
    }
  }
  graph.mutable_input()->Swap(&inputs);
  return optional;
}

/// Turns protobuf messages into their plain forms, and takes their tensors' elements.
class Decoder {
 public:
  explicit Decoder(ExternalData& external) : external_(external) {}

  OnnxFile model(onnx::ModelProto& proto) {
    OnnxFile file{graph(*proto.mutable_graph()), decode_opsets(proto.opset_import())};
    for (const onnx::ValueInfoProto& input : proto.graph().input()) check_interface("input", input);
    for (const onnx::ValueInfoProto& output : proto.graph().output()) check_interface("output", output);
    if (proto.graph().output().empty()) invalid("the graph has no outputs");

    for (onnx::FunctionProto& entry : *proto.mutable_functions()) {
      const FunctionName name{decode_domain(entry.domain()), entry.name(), overload_of(entry, function_overload_field)};
      with_context([&] { return fmt::format("function '{}'", entry.name()); },
                   [&] {
                     if (!file.functions.emplace(name, function(entry)).second) invalid("it is defined twice");
                   });
    }
    file.gaps = std::move(gaps_);
    file.metadata = decode_metadata(proto);
    return file;
  }

 private:
  void check_interface(std::string_view role, const onnx::ValueInfoProto& proto) {
    const std::string place = fmt::format("{} '{}'", role, proto.name());
    const onnx::TypeProto& type = proto.type();
    if (proto.name().empty()) invalid("an {} has no name", role);
    if (type.value_case() != onnx::TypeProto::VALUE_NOT_SET && !type.has_tensor_type()) {
      gaps_.push_back({"inputs and outputs that are not dense tensors", place});
      return;
    }
    const int element = type.tensor_type().elem_type();
    if (element <= 0) invalid("{} has no element type", place);
    if (!find_element_type(element)) gaps_.push_back({"the type " + element_type_name(element), place});
    if (type.tensor_type().shape().dim_size() > max_rank) {
      gaps_.push_back({fmt::format("a rank above {}", max_rank), place});
    }
  }

  OnnxFunction function(onnx::FunctionProto& proto) {
    Repeated<onnx::AttributeProto> defaults = defaults_of(proto);
    OnnxFunction result{
        {.nodes = nodes(*proto.mutable_node())}, decode_opsets(proto.opset_import()), attributes(defaults)};
    for (const std::string& input : proto.input()) result.body.inputs.push_back({{input}});
    for (const std::string& output : proto.output()) result.body.outputs.push_back({{output}});
    sort_nodes(result.body);
    return result;
  }

  OnnxGraph graph(onnx::GraphProto& proto) {
    OnnxGraph result{.nodes = nodes(*proto.mutable_node()), .optional_inputs = take_optional_inputs(proto)};
    for (const onnx::ValueInfoProto& input : proto.input()) result.inputs.push_back(decode_declaration(input));
    for (const onnx::ValueInfoProto& output : proto.output()) result.outputs.push_back(decode_declaration(output));
    for (auto& dense : *proto.mutable_initializer()) result.initializers.push_back(initializer(dense.name(), dense));
    for (auto& sparse : *proto.mutable_sparse_initializer()) {
      result.initializers.push_back(initializer(sparse.values().name(), sparse));
    }
    sort_nodes(result);
    return result;
  }

  template <class Proto>
  Initializer initializer(const std::string& name, Proto& proto) {
    const auto place = [&] { return fmt::format("initializer '{}'", name); };
    const Attribute value = with_context(place, [&] { return tensor(proto); });
    if (const auto* constant = std::get_if<Constant>(&value)) return {name, *constant};
    gaps_.push_back({std::get<UnsupportedValue>(value).reason, place()});
    return {name};
  }

  /// Holds back what is unsupported, so that one error can list it all.
  template <class Proto>
  Attribute tensor(Proto& proto) {
    try {
      return constant(proto);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      return UnsupportedValue{error.what()};
    }
  }

  Constant constant(onnx::SparseTensorProto& proto) { return Constant(decode_tensor(proto, &external_)); }

  Constant constant(onnx::TensorProto& proto) {
    const Constant result(decode_stored(proto, &external_));
    if (proto.data_location() == onnx::TensorProto::EXTERNAL && !external_.may_keep(byte_count(result.type())))
      result.release([proto, source = external_.latest()]() mutable { return decode_stored(proto, &source); });
    return values_of(proto, result);
  }

  std::vector<OnnxNode> nodes(Repeated<onnx::NodeProto>& protos) {
    std::vector<OnnxNode> result;
    result.reserve(protos.size());
    for (onnx::NodeProto& proto : protos) {
      const auto position = static_cast<int>(result.size());
      const std::string name = proto.name().empty() ? fmt::format("{}#{}", proto.op_type(), position) : proto.name();
      if (proto.op_type().empty()) invalid("node '{}' has no operator", name);
      result.push_back({name,
                        position,
                        decode_domain(proto.domain()),
                        proto.op_type(),
                        overload_of(proto, node_overload_field),
                        {proto.input().begin(), proto.input().end()},
                        {proto.output().begin(), proto.output().end()},
                        with_context([&] { return fmt::format("node '{}'", name); },
                                     [&] { return attributes(*proto.mutable_attribute()); })});
    }
    return result;
  }

  Attributes attributes(Repeated<onnx::AttributeProto>& protos) {
    Attributes result;
    for (onnx::AttributeProto& proto : protos) {
      // ONNX reserves such names for annotations that have no meaning.
      if (proto.name().starts_with("__")) continue;
      if (!result.emplace(proto.name(), attribute(proto)).second)
        invalid("attribute '{}' is given twice", proto.name());
    }
    return result;
  }

  Attribute attribute(onnx::AttributeProto& proto) {
    using Proto = onnx::AttributeProto;
    if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
    check_attribute_type(proto);
    // clang-format off
    switch (proto.type()) {
      case Proto::INT: return proto.i();
      case Proto::FLOAT: return proto.f();
      case Proto::STRING: return proto.s();
      case Proto::INTS: return std::vector<std::int64_t>(proto.ints().begin(), proto.ints().end());
      case Proto::FLOATS: return std::vector<float>(proto.floats().begin(), proto.floats().end());
      case Proto::STRINGS: return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case Proto::TENSOR: return tensor(*proto.mutable_t());
      case Proto::SPARSE_TENSOR: return tensor(*proto.mutable_sparse_tensor());
      case Proto::GRAPH: return std::make_shared<const OnnxGraph>(graph(*proto.mutable_g()));
      default: return std::monostate{};
    }
    // clang-format on
  }

  /// A value in the wrong field would otherwise read as a zero or an empty list.
  static void check_attribute_type(const onnx::AttributeProto& proto) {
    using Proto = onnx::AttributeProto;
    if (proto.type() == Proto::UNDEFINED) invalid("attribute '{}' has no type", proto.name());
    for (const auto& [type, filled] : {std::pair{Proto::INT, proto.i() != 0},
                                       {Proto::FLOAT, proto.f() != 0},
                                       {Proto::STRING, !proto.s().empty()},
                                       {Proto::INTS, !proto.ints().empty()},
                                       {Proto::FLOATS, !proto.floats().empty()},
                                       {Proto::STRINGS, !proto.strings().empty()}}) {
      if (filled && type != proto.type())
        invalid("attribute '{}' does not hold the type that it declares", proto.name());
    }
  }

  ExternalData& external_;
  std::vector<Gap> gaps_;
};

}  // namespace

OnnxFile read_onnx_file(const FileBytes& file, ExternalData& external) {
  onnx::ModelProto proto = parse_model(file);
  return Decoder(external).model(proto);
}

}  // namespace inferfuse::importer
