#include "tools/cli/reports/overview.h"

#include <utility>

namespace inferfuse::cli {

Overview overview_of(std::string name, const Model& model, const NamedTensors& inputs) {
  Overview overview{.model = std::move(name),
                    .device = model.device_name(),
                    .precision = model.precision(),
                    .node_count = model.node_count(),
                    .inputs = model.inputs(),
                    .outputs = model.outputs()};
  for (const TensorInfo& input : model.optional_inputs()) {
    if (inputs.contains(input.name)) overview.inputs.push_back(input);
  }
  for (const auto& [input, tensor] : inputs) overview.shapes[input] = tensor.shape();
  return overview;
}

}  // namespace inferfuse::cli
