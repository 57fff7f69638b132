#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "graph/support/checkpoint.h"
#include "runtime/api/check_tensors.h"
#include "runtime/engines/model_source.h"
#include "runtime/plans/plan_cache.h"
#include "runtime/plans/tracing.h"

namespace inferfuse {

/// Provides a stage's inputs on the host. Only tuning needs them.
using Sampler = std::function<std::vector<Tensor>()>;

/// Whether a caller will wait for kernels that are specialised and tuned. Some shapes get those anyway.
enum class Specialise : std::uint8_t {
  no,
  /// It waits for kernels that are tuned, but serve the whole bucket.
  to_bucket,
  if_new,
  yes,
};

struct PlanRequest {
  Specialise specialise = Specialise::no;
  Sampler sample;
  /// May throw to keep a plan from being made.
  std::function<void()> check;
};

/// One stage of one inference.
struct PlannedStage {
  StageRequest request;
  PlanPtr plan;
  SizeValues sizes;

  std::vector<TensorType> results() const;
  /// What its program takes after the stage's own inputs. `key` is called only if it draws random numbers.
  std::vector<Tensor> hidden_inputs(const std::function<Tensor()>& key) const;
};

struct Model::State {
  explicit State(ModelSource source);

  /// The first stage's plan for the model's inputs.
  PlannedStage first_stage(TensorTypes types, const FedInputs& fed, PlanRequest request,
                           std::span<const CarriedEnds> carried = {});
  /// The plan for a sequel of `previous`, which is about to run on what `sample` gives.
  PlannedStage next_stage(const PlannedStage& previous, const Reply& reply, const Sampler& sample,
                          Specialise specialise);
  /// The program that runs the stage.
  ProgramPtr program_for(const PlannedStage& stage) const;
  /// What it would take to make the plans so far again without compiling or tuning.
  KernelArchive archive();
  /// The shapes to save as built_shapes: an engine's own, or else the first that were tuned, or else the first planned.
  std::vector<Shape> example_shapes();
  DeclaredInputs declared_inputs() const { return {inputs, optional_inputs}; }
  /// For any work on the model. Throws in a forked child that cannot use it.
  ForkHold begin_work() const;

  std::string file;
  std::vector<std::filesystem::path> files;
  bool is_engine;
  Options options;
  /// As asked for, whatever the device makes of them.
  EngineSettings settings;
  OnnxModel onnx;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> optional_inputs;
  std::vector<TensorInfo> outputs;
  std::vector<Shape> built_shapes;
  RewriteOptions rewrites;
  MemoryBudget host_memory;
  std::unique_ptr<Backend> backend;
  std::string device_name;
  /// How many keys for random numbers the contexts have taken.
  std::atomic<std::uint64_t> keys_taken = 0;

 private:
  PlannedStage find_or_compile(StageRequest request, const PlanRequest& how, const Lower& lower, bool hides_sizes);
  Tuned tuning_for(const StageRequest& request, Specialise specialise) const;
  PlanPtr compile(const StageRequest& request, Tuned tuned, const Sampler& sample, const Lower& lower,
                  bool hides_sizes);
  ProgramPtr make_program(const PlannedStage& stage, std::unique_ptr<Graph> graph, const Sampler& sample);

  /// The keys of the plans that the model's engine was built for.
  std::set<std::string> built_for_;
  /// Whether it or its engine has tuned a bucket. Only then does a bucket's plan look for earlier choices.
  std::atomic<bool> has_tuned_buckets_ = false;
  std::mutex example_mutex_;
  /// The needed inputs' shapes in the first request that made a plan, by whether that was tuned.
  std::map<bool, std::vector<Shape>> examples_;
  PlanCache plans_;
  int forks_at_load_ = fork_count();
  std::atomic<std::uint64_t> plans_made_ = 0;
};

}  // namespace inferfuse
