// One inference of a context that carries tensors. Those stay where they are.
#pragma once

#include "runtime/api/forecast.h"
#include "runtime/api/planned_run.h"

namespace inferfuse {

struct CarryingRun {
  Model::State& model;
  Executor& executor;
  StageMemory& memory;
  CarriedState& carried;
  Forecast& forecast;
  const Feed<TensorView<const void>>& given;
  /// Gives the caller's memory for results of some types. It is called once.
  std::function<OutputViews(TensorTypes types)> outputs_for;
  CallerStream stream;
  std::function<Tensor()> random_key;
  std::vector<ProgramPtr> programs;

  /// Returns the programs that have run, once their work is done.
  std::vector<ProgramPtr> run();

 private:
  void run_all_stages();
  ReadyStage make_ready(const PlannedStage& stage);
  BoundStage bind_last(PlannedStage stage, ProgramPtr program, InputViews inputs);
  void run_last(BoundStage bound);
  /// Calls `complete_outputs` once the stage's outputs are needed, and `meanwhile` when the device has all its work.
  /// Returns false if the tensors had to go through the host.
  bool execute(
      BoundStage& bound, std::uint64_t trip, const std::function<void()>& complete_outputs = [] {},
      const std::function<void()>& meanwhile = [] {});
  void execute_through_host(const BoundStage& bound);
  std::vector<Tensor> fetch(const InputViews& views) const;
};

std::vector<TensorType> types_in(const InputViews& views);

}  // namespace inferfuse
