#include "tests/support/onnx_builder.h"

#include <google/protobuf/text_format.h>
#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

int type_number(DataType type) {
  using T = onnx::TensorProto;
  constexpr std::array numbers{T::BOOL,   T::INT8,   T::INT16,   T::INT32,    T::INT64, T::UINT8, T::UINT16,
                               T::UINT32, T::UINT64, T::FLOAT16, T::BFLOAT16, T::FLOAT, T::DOUBLE};
  return numbers.at(static_cast<std::size_t>(type));
}

void encode(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(type_number(tensor.type()));
  for (const std::int64_t size : tensor.shape()) proto.add_dims(size);
  proto.set_raw_data(tensor.bytes().data(), tensor.bytes().size());
}

void encode(const OnnxBuilder::Attribute& value, onnx::AttributeProto& proto) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* real = std::get_if<float>(&value)) {
    proto.set_type(onnx::AttributeProto::FLOAT);
    proto.set_f(*real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    proto.set_type(onnx::AttributeProto::STRING);
    proto.set_s(*text);
  } else if (const auto* integers = std::get_if<Shape>(&value)) {
    proto.set_type(onnx::AttributeProto::INTS);
    proto.mutable_ints()->Add(integers->begin(), integers->end());
  } else if (const auto* reals = std::get_if<std::vector<float>>(&value)) {
    proto.set_type(onnx::AttributeProto::FLOATS);
    proto.mutable_floats()->Add(reals->begin(), reals->end());
  } else {
    proto.set_type(onnx::AttributeProto::TENSOR);
    encode(std::get<Tensor>(value), *proto.mutable_t());
  }
}

void remove_with_folder(const std::filesystem::path* file) {
  const std::unique_ptr<const std::filesystem::path> owner(file);
  std::error_code ignored;
  std::filesystem::remove_all(file->parent_path(), ignored);
}

}  // namespace

TemporaryModel::TemporaryModel(const std::string& contents) {
  std::string folder = std::filesystem::temp_directory_path() / "inferfuse-model-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) failed("cannot create {}", folder);
  path_ = {std::make_unique<std::filesystem::path>(folder + "/model.onnx").release(), remove_with_folder};
  if (!(std::ofstream(*path_, std::ios::binary) << contents << std::flush)) failed("cannot write {}", path_->string());
}

struct OnnxBuilder::State {
  onnx::ModelProto model;

  onnx::GraphProto& graph() { return *model.mutable_graph(); }
};

OnnxBuilder::OnnxBuilder(int opset) : OnnxBuilder("g () => () {}", opset) {}

OnnxBuilder::OnnxBuilder(const std::string& text, int opset) : state_(std::make_shared<State>()) {
  const std::string model =
      fmt::format(R"(<ir_version: 8, opset_import: ["": {}, "com.microsoft": 1]> {})", opset, text);
  const onnx::Common::Status status = onnx::OnnxParser::Parse(state_->model, model.c_str());
  if (!status.IsOK()) failed("{}", status.ErrorMessage());
}

std::string OnnxBuilder::input(const std::string& name, const TensorType& type) {
  onnx::ValueInfoProto& info = *state_->graph().add_input();
  info.set_name(name);
  onnx::TypeProto::Tensor& declared = *info.mutable_type()->mutable_tensor_type();
  declared.set_elem_type(type_number(type.element));
  onnx::TensorShapeProto& shape = *declared.mutable_shape();
  for (const std::int64_t size : type.shape) {
    onnx::TensorShapeProto::Dimension& dimension = *shape.add_dim();
    if (size >= 0) dimension.set_dim_value(size);
  }
  return name;
}

void OnnxBuilder::output(const std::string& name, DataType type) {
  onnx::ValueInfoProto& info = *state_->graph().add_output();
  info.set_name(name);
  info.mutable_type()->mutable_tensor_type()->set_elem_type(type_number(type));
}

std::string OnnxBuilder::initializer(const Tensor& tensor, const std::string& name) {
  onnx::TensorProto& proto = *state_->graph().add_initializer();
  proto.set_name(name.empty() ? fmt::format("initializer_{}", state_->graph().initializer_size()) : name);
  encode(tensor, proto);
  return proto.name();
}

std::string OnnxBuilder::node(const std::string& type, const Names& inputs, const Attributes& attributes) {
  std::string name = fmt::format("{}_{}", type, state_->graph().node_size());
  node_with_outputs(type, inputs, {name}, attributes);
  return name;
}

void OnnxBuilder::node_with_outputs(const std::string& type, const Names& inputs, const Names& outputs,
                                    const Attributes& attributes) {
  onnx::NodeProto& proto = *state_->graph().add_node();
  const std::size_t dot = type.rfind('.');
  if (dot != std::string::npos) proto.set_domain(type.substr(0, dot));
  proto.set_op_type(type.substr(dot + 1));
  proto.set_name(outputs.at(0));
  for (const std::string& name : inputs) proto.add_input(name);
  for (const std::string& name : outputs) proto.add_output(name);
  for (const auto& [name, value] : attributes) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    encode(value, attribute);
  }
}

void OnnxBuilder::merge(const std::string& text) {
  if (!google::protobuf::TextFormat::MergeFromString(text, &state_->model)) failed("cannot parse {}", text);
}

std::string OnnxBuilder::bytes() const { return state_->model.SerializeAsString(); }

}  // namespace inferfuse
