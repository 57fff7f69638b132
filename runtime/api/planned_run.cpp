#include "runtime/api/planned_run.h"

#include "graph/support/fail.h"
#include "importers/onnx/random_key.h"

namespace inferfuse {
namespace {

bool is_last(const PlannedStage& stage) { return !stage.plan->next && !stage.plan->is_in_loop; }

}  // namespace

ReadyStage PlannedRun::make_ready(const PlannedStage& stage) {
  StageRun& record = stages.emplace_back(StageRun{model.program_for(stage), stage.plan});
  const auto run_once = [this, stage, &record, hidden = stage.hidden_inputs(random_key)](PlacedTensors inputs,
                                                                                         std::uint64_t trip) {
    if (!runs_last_stage && is_last(stage)) return PlacedTensors();
    const auto first_hidden = inputs.insert(inputs.end(), hidden.begin(), hidden.end());
    if (stage.plan->is_random) *first_hidden = random_key_in(hidden[0], trip);
    const bool delivers = destination && is_last(stage) && runs_in_place(stage);
    const OutputViews* outputs = delivers ? &destination(stage.results()) : nullptr;
    const ForkHold hold = model.begin_work();
    return with_context([&] { return model.file; },
                        [&] {
                          if (++record.runs == 1 && keeps_inputs) record.inputs = memory.fetch(inputs);
                          return execute(stage, record.program, inputs, outputs);
                        });
  };
  const auto resume = [this, stage](const Reply& reply, const PlacedTensors& inputs) {
    return make_ready(model.next_stage(stage, reply, [&] { return memory.fetch(inputs); }, specialise));
  };
  return {stage.plan->next, run_once, resume};
}

bool PlannedRun::runs_in_place(const PlannedStage& stage) const {
  const bool is_whole_model = stages.size() == 1 && !stage.plan->next;
  return executor.location() == Location::device && !is_whole_model;
}

PlacedTensors PlannedRun::execute(const PlannedStage& stage, const ProgramPtr& program, const PlacedTensors& inputs,
                                  const OutputViews* outputs) {
  if (runs_in_place(stage)) {
    PlacedTensors results = outputs != nullptr ? PlacedTensors() : memory.make_results(stage);
    const OutputViews views = outputs != nullptr ? *outputs : views_of<OutputViews>(results);
    if (executor.run_in_place(program, views_of<InputViews>(inputs), {views}, {})) return results;
  }
  // This way also runs what has no kernel, and repairs an overflow.
  return placed(executor.run(program, memory.fetch(inputs)));
}

PlacedTensors PlannedRun::run(PlacedTensors inputs, const FedInputs& fed) {
  ReadyStage first =
      make_ready(model.first_stage(types_of(inputs), fed, {specialise, [&] { return memory.fetch(inputs); }}));
  return run_stages(
      model.onnx, std::move(first), std::move(inputs), [&](const PlacedTensor& x) { return memory.fetch(x); },
      model.host_memory);
}

}  // namespace inferfuse
