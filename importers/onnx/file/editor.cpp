#include "importers/onnx/file/editor.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "graph/support/fail.h"
#include "importers/onnx/file/element_type.h"
#include "importers/onnx/file/parse_model.h"
#include "importers/onnx/file/raise_opset.h"
#include "importers/pending_file.h"

namespace inferfuse::importer {
namespace {

/// Smaller tensors stay in the model's file, where other programs' shape inference looks for them.
constexpr std::size_t least_external_bytes = 1024;
/// Lets a reader map each tensor of a file of weights.
constexpr std::size_t external_alignment = 4096;

int number_of(DataType type) {
  int number = 1;
  while (find_element_type(number) != type) ++number;
  return number;
}

FileBytes copy_of(std::string_view bytes) { return FileBytes::copy_of(std::as_bytes(std::span(bytes))); }

void point_to(onnx::TensorProto& tensor, const std::string& location, std::size_t offset, std::size_t length) {
  tensor.clear_raw_data();
  tensor.clear_external_data();
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] :
       {std::pair{"location", location}, {"offset", std::to_string(offset)}, {"length", std::to_string(length)}}) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

/// Early versions of the format list every initializer as an input. Later ones would take those for optional inputs.
void unlist_initializers(onnx::GraphProto& graph) {
  std::unordered_set<std::string> provided;
  for (const onnx::TensorProto& initializer : graph.initializer()) provided.insert(initializer.name());
  auto& inputs = *graph.mutable_input();
  const auto is_provided = [&](const onnx::ValueInfoProto& input) { return provided.contains(input.name()); };
  inputs.erase(std::ranges::remove_if(inputs, is_provided).begin(), inputs.end());
}

}  // namespace

/// The bytes of large tensors are kept out of `model`, as external data that lies in memory.
struct OnnxEditor::State {
  onnx::ModelProto model;
  std::map<std::string, FileBytes> files;
  FreshNames names{model};
  std::map<Digest, std::string> shared;
  Scope scope;

  onnx::GraphProto& graph() { return *model.mutable_graph(); }

  NodeProtos& nodes() {
    onnx::GraphProto* inner = &graph();
    for (const auto& [position, name] : scope) {
      auto& attributes = *inner->mutable_node(position)->mutable_attribute();
      inner = std::ranges::find(attributes, name, &onnx::AttributeProto::name)->mutable_g();
    }
    return *inner->mutable_node();
  }

  void store(onnx::TensorProto& tensor, FileBytes bytes) {
    // No file has an absolute location.
    const std::string location = fmt::format("/{}", files.size());
    point_to(tensor, location, 0, bytes.size());
    files.emplace(location, std::move(bytes));
  }

  /// Loading has checked the entries.
  FileBytes external_bytes(const onnx::TensorProto& tensor) const {
    std::map<std::string, std::string> entries{{"offset", "0"}};
    for (const onnx::StringStringEntryProto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
    const FileBytes& file = files.at(entries["location"]);
    const std::size_t offset = std::stoull(entries["offset"]);
    std::size_t length = file.size() - offset;
    if (entries.contains("length")) {
      length = std::stoull(entries["length"]);
    } else if (const std::optional<DataType> type = find_element_type(tensor.data_type())) {
      length = byte_count(TensorType{*type, {tensor.dims().begin(), tensor.dims().end()}});
    }
    return file.part(offset, length);
  }

  void define(onnx::NodeProto& node, const std::string& type, const Names& inputs, const Attributes& attributes) {
    const std::size_t dot = type.rfind('.');
    node.set_op_type(type.substr(dot + 1));
    node.clear_domain();
    if (dot != std::string::npos) {
      node.set_domain(type.substr(0, dot));
      if (std::ranges::count(model.opset_import(), node.domain(), &onnx::OperatorSetIdProto::domain) == 0) {
        onnx::OperatorSetIdProto& opset = *model.add_opset_import();
        opset.set_domain(node.domain());
        opset.set_version(1);
      }
    }
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.clear_attribute();
    for (const auto& [name, value] : attributes) {
      onnx::AttributeProto& attribute = *node.add_attribute();
      attribute.set_name(name);
      attribute.set_type(onnx::AttributeProto::INT);
      attribute.set_i(value);
    }
  }
};

OnnxEditor::OnnxEditor(const OnnxModel& model)
    : state_(std::make_unique<State>(State{parse_model(model.bytes().model), model.bytes().external})) {
  for (int position = 0; position < state_->graph().node_size(); ++position) {
    onnx::NodeProto& node = *state_->graph().mutable_node(position);
    if (node.name().empty()) node.set_name(state_->names.take(model.node_name(position)));
  }
  for_each_tensor(state_->model, [&](onnx::TensorProto& tensor) {
    if (tensor.raw_data().size() >= least_external_bytes) {
      const std::unique_ptr<std::string> raw(tensor.release_raw_data());
      state_->store(tensor, copy_of(*raw));
    } else if (tensor.data_type() == onnx::TensorProto::FLOAT &&
               tensor.float_data_size() * sizeof(float) >= least_external_bytes) {
      google::protobuf::RepeatedField<float> floats;
      floats.Swap(tensor.mutable_float_data());
      state_->store(tensor, FileBytes::copy_of(std::as_bytes(std::span(floats.data(), floats.size()))));
    }
  });
  constexpr std::int64_t first_with_optional_inputs = 4;
  if (state_->model.ir_version() < first_with_optional_inputs) {
    unlist_initializers(state_->graph());
    state_->model.set_ir_version(first_with_optional_inputs);
  }
}

OnnxEditor::OnnxEditor(const OnnxEditor& other) : state_(std::make_unique<State>(*other.state_)) {}

OnnxEditor::~OnnxEditor() = default;

void OnnxEditor::raise_opset(std::int64_t version, const Ranks& ranks) {
  importer::raise_opset(state_->model, version, ranks, state_->names);
}

void OnnxEditor::work_in(Scope scope) { state_->scope = std::move(scope); }

std::string OnnxEditor::add_initializer(const std::string& name, const Tensor& tensor, int element) {
  onnx::TensorProto& proto = *state_->graph().add_initializer();
  proto.set_name(state_->names.take(name));
  proto.set_data_type(element != 0 ? element : number_of(tensor.type()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  state_->store(proto, FileBytes::copy_of(tensor.bytes()));
  return proto.name();
}

std::string OnnxEditor::share_initializer(const std::string& name, const Tensor& tensor) {
  std::string& shared = state_->shared[Constant(tensor).digest()];
  if (shared.empty()) shared = add_initializer(name, tensor);
  return shared;
}

std::string OnnxEditor::add_node(const std::string& name, const std::string& type, const Names& inputs,
                                 const Attributes& attributes) {
  onnx::NodeProto& node = *state_->nodes().Add();
  node.set_name(state_->names.take(name));
  node.add_output(node.name());
  state_->define(node, type, inputs, attributes);
  return node.name();
}

OnnxEditor::Names OnnxEditor::copy_node(int position, const Names& inputs) {
  onnx::NodeProto& node = *state_->nodes().Add();
  node = state_->nodes()[position];
  node.set_name(state_->names.take(node.name()));
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  for (std::string& output : *node.mutable_output()) output = state_->names.take(output);
  return {node.output().begin(), node.output().end()};
}

void OnnxEditor::redefine_node(int position, const std::string& type, const Names& inputs,
                               const Attributes& attributes) {
  state_->define(state_->nodes()[position], type, inputs, attributes);
}

void OnnxEditor::set_input(int position, int index, const std::string& value) {
  state_->nodes()[position].set_input(index, value);
}

void OnnxEditor::set_outputs(const std::map<std::string, DataType>& outputs) {
  state_->graph().clear_output();
  for (const auto& [name, type] : outputs) {
    onnx::ValueInfoProto& output = *state_->graph().add_output();
    output.set_name(name);
    output.mutable_type()->mutable_tensor_type()->set_elem_type(number_of(type));
  }
}

void OnnxEditor::tidy() { sort_and_prune(state_->graph()); }

OnnxBytes OnnxEditor::bytes() const { return {copy_of(state_->model.SerializeAsString()), state_->files}; }

std::int64_t OnnxEditor::save(const std::filesystem::path& file, std::int64_t most_inline) const {
  onnx::ModelProto model = state_->model;
  sort_and_prune(*model.mutable_graph());
  std::vector<std::pair<onnx::TensorProto*, FileBytes>> tensors;
  auto total = static_cast<std::int64_t>(model.ByteSizeLong());
  for_each_tensor(model, [&](onnx::TensorProto& tensor) {
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL)
      total += std::ssize(tensors.emplace_back(&tensor, state_->external_bytes(tensor)).second);
  });

  std::optional<PendingFile> weights;
  if (total > most_inline) weights.emplace(weights_file(file));
  std::size_t end = 0;
  for (const auto& [tensor, bytes] : tensors) {
    if (weights && bytes.size() >= least_external_bytes) {
      const std::string padding(-end % external_alignment, '\0');
      std::ostream& out = weights->stream() << padding;
      bytes.for_each_piece([&](std::string_view piece) { out << piece; });
      point_to(*tensor, weights_file(file).filename().string(), end + padding.size(), bytes.size());
      end += padding.size() + bytes.size();
    } else {
      tensor->clear_data_location();
      tensor->clear_external_data();
      tensor->set_raw_data(bytes.text());
    }
  }
  PendingFile pending(file);
  if (!model.SerializeToOstream(&pending.stream()) && pending.stream()) failed("the model exceeds 2 GiB");
  if (weights) weights->publish();
  pending.publish();
  return static_cast<std::int64_t>(model.ByteSizeLong() + end);
}

}  // namespace inferfuse::importer
