// One inference of a context that carries tensors. Those stay where they are.
#pragma once

#include "runtime/api/carried_state.h"
#include "runtime/api/planned_run.h"

namespace inferfuse {

struct CarryingRun {
  Model::State& model;
  Executor& executor;
  StageMemory& memory;
  CarriedState& carried;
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
  void run_last(const PlannedStage& stage, const ProgramPtr& program, InputViews inputs);
  void execute(const PlannedStage& stage, const ProgramPtr& program, InputViews inputs, const OutputViews& outputs,
               std::uint64_t trip);
  std::vector<Tensor> fetch(const InputViews& views) const;
};

std::vector<TensorType> types_in(const InputViews& views);

}  // namespace inferfuse
