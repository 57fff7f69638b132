#include "provider/load_nodes.h"

#include <onnx/onnx_pb.h>

#include <span>

namespace inferfuse::provider {
namespace {

Ort::ConstTensorTypeAndShapeInfo tensor_type_of(Ort::ConstValueInfo value) {
  if (!is_tensor(value))
    throw Error(ErrorKind::unsupported, "'" + value.GetName() + "' is not known to be a dense tensor");
  return value.TypeInfo().GetTensorTypeAndShapeInfo();
}

std::string name_of(Ort::ConstValueInfo value) { return value == nullptr ? "" : value.GetName(); }

void write_tensor(Ort::ConstValue value, onnx::TensorProto& proto) {
  const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  proto.set_data_type(type.GetElementType());
  for (const std::int64_t size : type.GetShape()) proto.add_dims(size);
  if (const std::size_t bytes = value.GetTensorSizeInBytes()) proto.set_raw_data(value.GetTensorRawData(), bytes);
}

template <class Value>
Value value_of(Ort::ConstOpAttr attribute) {
  Value value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <class Value>
std::vector<Value> values_of(Ort::ConstOpAttr attribute) {
  std::vector<Value> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

void write_attribute(Ort::ConstOpAttr attribute, onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  proto.set_name(attribute.GetName());
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT:
      proto.set_i(value_of<std::int64_t>(attribute));
      proto.set_type(Proto::INT);
      break;
    case ORT_OP_ATTR_FLOAT:
      proto.set_f(value_of<float>(attribute));
      proto.set_type(Proto::FLOAT);
      break;
    case ORT_OP_ATTR_STRING:
      proto.set_s(value_of<std::string>(attribute));
      proto.set_type(Proto::STRING);
      break;
    case ORT_OP_ATTR_INTS:
      for (const std::int64_t value : values_of<std::int64_t>(attribute)) proto.add_ints(value);
      proto.set_type(Proto::INTS);
      break;
    case ORT_OP_ATTR_FLOATS:
      for (const float value : values_of<float>(attribute)) proto.add_floats(value);
      proto.set_type(Proto::FLOATS);
      break;
    case ORT_OP_ATTR_STRINGS:
      for (const std::string& value : values_of<std::string>(attribute)) proto.add_strings(value);
      proto.set_type(Proto::STRINGS);
      break;
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
      write_tensor(tensor.GetConst(), *proto.mutable_t());
      proto.set_type(Proto::TENSOR);
      break;
    }
    default:
      throw Error(ErrorKind::unsupported, "the attribute '" + proto.name() + "' cannot be read");
  }
}

void declare(Ort::ConstValueInfo value, const DeclaredShapes& shapes, onnx::ValueInfoProto& proto) {
  proto.set_name(value.GetName());
  onnx::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(tensor_type_of(value).GetElementType());
  const auto shape = shapes.find(proto.name());
  if (shape == shapes.end()) return;
  for (const std::int64_t size : shape->second) {
    onnx::TensorShapeProto::Dimension& dimension = *type.mutable_shape()->add_dim();
    if (size >= 0) dimension.set_dim_value(size);
  }
}

class Writer {
 public:
  /// Without weights, each initializer is an empty tensor of its type.
  explicit Writer(bool with_weights) : with_weights_(with_weights) {}

  std::string model(Ort::ConstGraph source, const Nodes& nodes, const std::vector<std::string>& outputs,
                    const DeclaredShapes& shapes) const {
    onnx::ModelProto proto;
    proto.set_ir_version(source.GetOnnxIRVersion());
    for (const auto& [domain, version] : source.GetOperatorSets()) {
      onnx::OperatorSetIdProto& opset = *proto.add_opset_import();
      opset.set_domain(domain);
      opset.set_version(version);
    }
    onnx::GraphProto& graph = *proto.mutable_graph();
    std::map<std::string, Ort::ConstValueInfo> defined;
    for (const Ort::ConstNode& node : nodes) {
      for (const Ort::ConstValueInfo& operand : operands_of(node)) {
        if (!defined.emplace(operand.GetName(), operand).second) continue;
        if (operand.IsConstantInitializer()) {
          write_initializer(operand, *graph.add_initializer());
        } else {
          declare(operand, shapes, *graph.add_input());
        }
      }
      for (const Ort::ConstValueInfo& result : node.GetOutputs()) defined.emplace(name_of(result), result);
      write_node(node, *graph.add_node());
    }
    for (const std::string& name : outputs) declare(defined.at(name), {}, *graph.add_output());
    return proto.SerializeAsString();
  }

 private:
  void write_initializer(Ort::ConstValueInfo initializer, onnx::TensorProto& proto) const {
    proto.set_name(initializer.GetName());
    if (with_weights_) {
      Ort::ConstValue value{nullptr};
      Ort::ThrowOnError(initializer.GetInitializer(value));
      write_tensor(value, proto);
    } else {
      proto.set_data_type(tensor_type_of(initializer).GetElementType());
      proto.add_dims(0);
    }
  }

  void write_node(Ort::ConstNode node, onnx::NodeProto& proto) const {
    proto.set_name(node.GetName());
    proto.set_domain(node.GetDomain());
    proto.set_op_type(node.GetOperatorType());
    for (const Ort::ConstValueInfo& input : node.GetInputs()) proto.add_input(name_of(input));
    for (const Ort::ConstValueInfo& output : node.GetOutputs()) proto.add_output(name_of(output));
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
      if (attribute.GetType() != ORT_OP_ATTR_GRAPH) write_attribute(attribute, *proto.add_attribute());
    }
    for (const auto& [name, body] : node.GetSubgraphs()) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(name);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      write_body(body, *attribute.mutable_g());
    }
  }

  /// A body's types follow from what it is given. Only a loop of no trips needs those that its outputs declare.
  void write_body(Ort::ConstGraph body, onnx::GraphProto& proto) const {
    for (const Ort::ConstValueInfo& input : body.GetInputs()) proto.add_input()->set_name(input.GetName());
    for (const Ort::ConstValueInfo& output : body.GetOutputs()) {
      if (is_tensor(output)) {
        declare(output, {{output.GetName(), tensor_type_of(output).GetShape()}}, *proto.add_output());
      } else {
        proto.add_output()->set_name(output.GetName());
      }
    }
    for (const Ort::ConstValueInfo& weight : body.GetInitializers())
      write_initializer(weight, *proto.add_initializer());
    for (const Ort::ConstNode& node : body.GetNodes()) write_node(node, *proto.add_node());
  }

  bool with_weights_;
};

Model load(const std::string& contents, const Options& options) {
  return Model::from_memory(std::as_bytes(std::span(contents)), options);
}

}  // namespace

Model load_nodes(Ort::ConstGraph graph, const Nodes& nodes, const std::vector<std::string>& outputs,
                 const DeclaredShapes& shapes, const Options& options) {
  return load(Writer(/*with_weights=*/true).model(graph, nodes, outputs, shapes), options);
}

void check_support(Ort::ConstGraph graph, Ort::ConstNode node) {
  std::vector<std::string> outputs;
  for (const Ort::ConstValueInfo& output : node.GetOutputs()) {
    if (output != nullptr) outputs.push_back(output.GetName());
  }
  load(Writer(/*with_weights=*/false).model(graph, {node}, outputs, {}),
       {.device = Device::cpu, .threads = 1, .seed = 0});
}

}  // namespace inferfuse::provider
