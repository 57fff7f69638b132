#pragma once

#include "runtime/api/check_tensors.h"
#include "runtime/engines/model_source.h"
#include "runtime/plans/plan_cache.h"

namespace inferfuse {

/// Provides a stage's inputs on the host. Only tuning needs them.
using Sampler = std::function<std::vector<Tensor>()>;

/// Whether a caller will wait for kernels that are specialised and tuned. Some shapes get those anyway.
enum class Specialise : std::uint8_t { no, if_new, yes };

struct PlanRequest {
  Specialise specialise = Specialise::no;
  Sampler sample;
  /// May throw to keep a plan from being made.
  std::function<void()> check;
};

struct Model::State {
  explicit State(ModelSource source);

  /// The first stage's plan for the model's inputs.
  Plan first_plan(TensorTypes types, const FedInputs& fed, PlanRequest request);
  /// The plan that follows `previous`, whose results were the next stage's inputs and the answer.
  Plan next_plan(const Plan& previous, Tensors tensors, const Tensor& answer, Specialise specialise);
  /// What it would take to make the plans so far again without compiling or tuning.
  KernelArchive archive();
  DeclaredInputs declared_inputs() const { return {inputs, optional_inputs}; }

  std::string file;
  Options options;
  /// As asked for, whatever the device makes of them.
  EngineSettings settings;
  OnnxModel onnx;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> optional_inputs;
  std::vector<TensorInfo> outputs;
  RewriteOptions rewrites;
  std::unique_ptr<Backend> backend;
  std::string device_name;
  /// How many keys for random numbers the contexts have taken.
  std::atomic<std::uint64_t> keys_taken = 0;

 private:
  Plan find_or_compile(const Digest& key, const PlanRequest& request, const std::function<Stage()>& lower);

  /// The keys of the plans that the model's engine was built for.
  std::set<std::string> built_for_;
  /// These are apart so that no stream of other shapes can evict what was warmed up.
  PlanCache specialised_{256};
  PlanCache flexible_{64};
};

}  // namespace inferfuse
