// Any bytes as a model: imported, optimised and, if that is cheap, evaluated. Only an Error may come of it.

#include <algorithm>

#include "graph/tensors/element.h"
#include "importers/onnx/run_stages.h"
#include "inferfuse/error.h"
#include "runtime/backends/passes.h"
#include "tests/support/onnx_builder.h"

namespace inferfuse {
namespace {

constexpr std::int64_t max_elements = 1 << 16;
constexpr double max_operations = 1 << 22;
constexpr int max_runs = 16;

bool is_cheap(const Graph& graph) {
  double operations = 0;
  for (const Node& node : graph.nodes()) {
    for (const TensorType& type : node.types()) {
      if (element_count(type.shape) > max_elements) return false;
    }
    if (node.op()) operations += node.op()->operations(node.input_types());
  }
  return operations <= max_operations;
}

std::vector<TensorType> input_types(const OnnxModel& model) {
  std::vector<TensorType> types;
  for (const DeclaredTensor& input : model.inputs()) {
    TensorType& type = types.emplace_back(TensorType{input.type});
    for (const DeclaredDimension& dimension : input.shape.value_or(std::vector<DeclaredDimension>()))
      type.shape.push_back(dimension.size.value_or(2));
  }
  return types;
}

/// 1, 2, 0, -1, 1, ...: numbers that make sense as sizes, axes and indices.
Tensor sample(const TensorType& type) {
  std::vector<double> values(element_count(type.shape));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::array{1, 2, 0, -1}.at(i % 4);
  return make_tensor(type.element, type.shape, values);
}

void exercise(const std::filesystem::path& file) {
  const OnnxModel model(file);
  const std::vector<TensorType> types = input_types(model);
  if (!is_cheap(*model.lower(types).graph)) return;
  std::vector<Tensor> inputs;
  std::ranges::transform(types, std::back_inserter(inputs), sample);
  int runs = 0;
  lower_and_run(model, inputs, [&](Stage& stage, Tensors first_inputs) -> GraphRunner {
    if (!is_cheap(*stage.graph)) return {};
    optimise(*stage.graph, cuda_passes(), {.has_kernel = [](const Graph&) { return true; }});
    return [&runs, runner = by_reference(stage, first_inputs)](Tensors tensors) {
      return ++runs <= max_runs ? runner(tensors) : std::vector<Tensor>();
    };
  });
}

}  // namespace
}  // namespace inferfuse

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  const inferfuse::TemporaryModel file({bytes, size});
  try {
    inferfuse::exercise(file.path());
  } catch (const inferfuse::Error&) {
    return 0;
  }
  return 0;
}
