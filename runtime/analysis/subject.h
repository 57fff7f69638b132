#pragma once

#include "importers/onnx/run_stages.h"
#include "runtime/backends/backend.h"

namespace inferfuse {

/// One stage of a model, as imported, with the inputs of its first run.
struct StageWork {
  std::unique_ptr<Graph> graph;
  Tensors inputs;
  int number = 0;
  bool is_last = true;
};

/// A model and its inputs under analysis. An analysis compiles programs of its own, past the model's cache, so that it
/// can watch and steer the rewrites.
struct Subject {
  const OnnxModel& onnx;
  Backend& backend;
  const Options& options;
  RewriteOptions rewrites;
  /// The needed ones, and then the optional ones that `fed` names.
  std::vector<Tensor> inputs;
  FedInputs fed;
  /// For the one analysis that looks at the model's own plans.
  Model::State* state = nullptr;
  /// The one that runner() uses, once it has been needed.
  mutable std::shared_ptr<Executor> executor;

  /// The model must outlive the result.
  static Subject of(const Model& model, const NamedTensors& inputs);

  /// Hands each stage to `prepare`, which says how to run it, and returns the model's outputs. A loop's body is
  /// prepared once and runs for each trip. An empty runner stops early.
  std::vector<Tensor> run_stages(const std::function<GraphRunner(StageWork)>& prepare) const;
  GraphRunner runner(const ProgramPtr& program) const;
  const std::string& input_name(std::size_t index) const;
  std::vector<std::string> names_of(const Origins& origins) const;
};

}  // namespace inferfuse
