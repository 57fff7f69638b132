#pragma once

#include <mutex>

#include "runtime/backend.h"
#include "runtime/check_tensors.h"
#include "runtime/model_source.h"
#include "runtime/recent.h"

namespace inferfuse {

/// One stage of a model, compiled for some input shapes and some answers to the earlier stages' questions.
struct Plan {
  ProgramPtr program;
  /// Null for the last stage.
  std::shared_ptr<const Continuation> next;
  /// Stands for those shapes and answers.
  Digest key;
  std::vector<TensorType> results;
};

/// Provides a stage's inputs on the host. Only compiling needs them.
using Sampler = std::function<std::vector<Tensor>()>;

struct Model::State {
  explicit State(ModelSource source);

  /// The first stage's plan for the model's inputs.
  Plan first_plan(TensorTypes types, const Sampler& sample);
  /// The plan that follows `previous`, whose results were the next stage's inputs and the answer.
  Plan next_plan(const Plan& previous, Tensors tensors, const Tensor& answer);
  /// Those of the plans that are remembered.
  std::vector<ProgramPtr> programs();

  std::string file;
  Options options;
  /// As asked for, whatever the device makes of them.
  EngineSettings settings;
  OnnxModel onnx;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  RewriteOptions rewrites;
  std::unique_ptr<Backend> backend;
  std::string device_name;

 private:
  Plan find_or_compile(const Digest& key, const Sampler& sample, const std::function<Stage()>& lower);

  /// Filled once, under its own lock, so that compiling one plan holds up no thread that runs another.
  struct Slot {
    std::mutex mutex;
    Plan plan;
  };
  std::mutex slots_mutex_;
  Recent<Digest, std::shared_ptr<Slot>> slots_{64};
};

}  // namespace inferfuse
