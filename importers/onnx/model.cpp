#include "importers/onnx/model.h"

#include "graph/support/fail.h"
#include "graph/tensors/size_trace.h"
#include "importers/onnx/file/external_data.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/lowering.h"

namespace inferfuse {

struct OnnxModel::State {
  std::string path;
  OnnxBytes bytes;
  importer::OnnxFile file;
  importer::Bytecode bytecode;
  std::vector<DeclaredTensor> inputs;
  std::vector<DeclaredTensor> optional_inputs;
  std::vector<DeclaredTensor> outputs;
};

namespace {

std::shared_ptr<const OnnxModel::State> load(const std::string& name, const importer::FileBytes& model,
                                             importer::ExternalData external) {
  auto state = std::make_shared<OnnxModel::State>();
  state->path = name;
  state->file = importer::read_onnx_file(model, external);
  state->bytes = {model, external.files()};
  state->bytecode = importer::make_bytecode(state->file);
  const importer::OnnxGraph& graph = state->file.graph;
  for (const importer::Declaration& input : graph.inputs) state->inputs.push_back(input.tensor);
  for (const importer::Slot slot : state->bytecode.optional_inputs) {
    DeclaredTensor input = graph.optional_inputs[state->optional_inputs.size()].tensor;
    // A file that only ever runs on the default may leave the declaration without a type.
    if (const auto& value = state->bytecode.slots[slot].constant) input.type = value->type().element;
    state->optional_inputs.push_back(std::move(input));
  }
  for (const importer::Declaration& output : graph.outputs) state->outputs.push_back(output.tensor);
  return state;
}

void check_type(std::string_view role, const DeclaredTensor& declared, const SizedType& actual) {
  if (actual.element != declared.type) {
    invalid("{} '{}' is {}, but is declared {}", role, declared.name, to_string(actual), to_string(declared.type));
  }
}

void check_inputs(const std::vector<DeclaredTensor>& declared, TensorTypes inputs) {
  if (inputs.size() != declared.size()) invalid("the model takes {} inputs, not {}", declared.size(), inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    check_type("input", declared[index], inputs[index]);
    if (std::ssize(inputs[index].shape) > importer::max_rank) {
      unsupported("input '{}' has a rank above {}", declared[index].name, importer::max_rank);
    }
    // Throws on a negative or overflowing shape.
    element_count(inputs[index].shape);
  }
}

std::vector<SizedType> with_open_sizes(const std::vector<DeclaredTensor>& declared, TensorTypes inputs,
                                       SizeTrace* trace) {
  std::vector<SizedType> types(inputs.begin(), inputs.end());
  std::size_t number = 0;
  for (std::size_t index = 0; index < types.size() && trace != nullptr; ++index) {
    Sizes& shape = types[index].shape;
    std::vector dimensions = declared[index].shape.value_or(std::vector<DeclaredDimension>());
    dimensions.resize(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] = trace->argument(number++, dimensions[axis].symbol, !dimensions[axis].size);
    }
  }
  return types;
}

/// Declared shapes are not compared: exporters often leave them wrong.
Stage with_checked_outputs(const std::vector<DeclaredTensor>& declared, Stage stage) {
  if (stage.next || stage.is_in_loop) return stage;
  for (std::size_t index = 0; index < declared.size(); ++index) {
    check_type("output", declared[index], stage.graph->outputs()[index].sized_type());
  }
  return stage;
}

}  // namespace

OnnxModel::OnnxModel(const std::filesystem::path& file)
    : OnnxModel(file, with_context([&] { return file.string(); }, [&] { return importer::FileBytes::open(file); })) {}

OnnxModel::OnnxModel(const std::filesystem::path& file, const importer::FileBytes& contents)
    : state_(with_context([&] { return file.string(); },
                          [&] { return load(file.string(), contents, importer::ExternalData(file)); })) {}

OnnxModel::OnnxModel(const std::string& name, const OnnxBytes& bytes)
    : state_(with_context([&] { return name; },
                          [&] { return load(name, bytes.model, importer::ExternalData(bytes.external)); })) {}

const std::string& OnnxModel::name() const { return state_->path; }

const OnnxBytes& OnnxModel::bytes() const { return state_->bytes; }

const std::vector<DeclaredTensor>& OnnxModel::inputs() const { return state_->inputs; }

const std::vector<DeclaredTensor>& OnnxModel::optional_inputs() const { return state_->optional_inputs; }

const std::vector<DeclaredTensor>& OnnxModel::outputs() const { return state_->outputs; }

int OnnxModel::node_count() const { return static_cast<int>(state_->bytecode.origins.size()); }

std::optional<int> OnnxModel::node_parent(int origin) const { return state_->bytecode.origins.at(origin).parent; }

const std::string& OnnxModel::node_name(int origin) const { return state_->bytecode.origins.at(origin).node->name; }

std::string OnnxModel::node_type(int origin) const {
  const importer::OnnxNode& node = *state_->bytecode.origins.at(origin).node;
  return node.domain.empty() ? node.type : node.domain + '.' + node.type;
}

const std::vector<std::string>& OnnxModel::node_outputs(int origin) const {
  return state_->bytecode.origins.at(origin).node->outputs;
}

const std::map<std::string, std::int64_t>& OnnxModel::opsets() const { return state_->file.opsets; }

const Metadata& OnnxModel::metadata() const { return state_->file.metadata; }

std::vector<TensorType> OnnxModel::weight_types() const {
  std::vector<TensorType> types;
  for (const importer::Initializer& initializer : state_->file.graph.initializers) {
    if (initializer.value) types.push_back(initializer.value->type());
  }
  for (const importer::OnnxNode& node : state_->file.graph.nodes) {
    if (node.type != "Constant") continue;
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* value = std::get_if<Constant>(&attribute)) types.push_back(value->type());
    }
  }
  return types;
}

Stage OnnxModel::lower(TensorTypes inputs, const FedInputs& fed, SizeTrace* trace) const {
  const auto body = [&] {
    std::vector<DeclaredTensor> declared = state_->inputs;
    for (const std::size_t number : fed) declared.push_back(state_->optional_inputs.at(number));
    check_inputs(declared, inputs);
    return with_checked_outputs(
        outputs(), importer::lower_first_stage(state_->bytecode, with_open_sizes(declared, inputs, trace), fed, trace));
  };
  return with_context([&] { return state_->path; }, body);
}

Stage OnnxModel::resume(const Reply& reply, SizeTrace* trace, bool answer_is_sizes) const {
  const auto body = [&] {
    return with_checked_outputs(outputs(), importer::lower_sequel(state_->bytecode, reply, trace, answer_is_sizes));
  };
  return with_context([&] { return state_->path; }, body);
}

}  // namespace inferfuse
