#pragma once

#include "importers/onnx/model.h"
#include "runtime/backends/backend.h"

namespace inferfuse {

/// One stage of a model, as imported, with the inputs that it gets.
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

  /// The model must outlive the result.
  static Subject of(const Model& model, const NamedTensors& inputs);

  /// Hands each stage to `run`, which returns its results, and returns those of the last. To stop early, `run`
  /// returns none.
  std::vector<Tensor> run_stages(const std::function<std::vector<Tensor>(StageWork)>& run) const;
  const std::string& input_name(std::size_t index) const;
  std::vector<std::string> names_of(const Origins& origins) const;
};

}  // namespace inferfuse
