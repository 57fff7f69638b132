#pragma once

#include <mutex>

#include "importers/onnx/model.h"
#include "runtime/backend.h"
#include "runtime/recent.h"

namespace inferfuse {

/// One stage of a model, compiled for some input shapes and some answers to the earlier stages' questions.
struct Plan {
  ProgramPtr program;
  /// Null for the last stage.
  std::shared_ptr<const Continuation> next;
  /// Stands for those shapes and answers.
  Digest key;
};

/// The given inputs in the model's order. Throws unless they are the declared ones.
std::vector<Tensor> check_inputs(const std::vector<TensorInfo>& declared, const NamedTensors& given);

struct Model::State {
  State(const std::filesystem::path& path, Options chosen);

  /// The first stage's plan for the model's inputs.
  Plan first_plan(Tensors tensors);
  /// The plan that follows `previous`, whose results were the next stage's inputs and the answer.
  Plan next_plan(const Plan& previous, Tensors tensors, const Tensor& answer);

  std::string file;
  Options options;
  OnnxModel onnx;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  RewriteOptions rewrites;
  std::unique_ptr<Backend> backend;
  std::string device_name;

 private:
  Plan find_or_compile(const Digest& key, Tensors samples, const std::function<Stage()>& lower);

  /// Filled once, under its own lock, so that compiling one plan holds up no thread that runs another.
  struct Slot {
    std::mutex mutex;
    Plan plan;
  };
  std::mutex slots_mutex_;
  Recent<Digest, std::shared_ptr<Slot>> slots_{64};
};

}  // namespace inferfuse
