#include "runtime/api/planned_run.h"

#include "graph/support/fail.h"
#include "importers/onnx/random_key.h"

namespace inferfuse {

ReadyStage PlannedRun::make_ready(const PlannedStage& stage) {
  StageRun& record = stages.emplace_back(StageRun{model.program_for(stage), stage.plan});
  const auto run_once = [this, &record, hidden = hidden_inputs(stage, random_key)](Tensors inputs, std::uint64_t trip) {
    std::vector<Tensor> all;
    if (!runs_last_stage && !record.plan->next && !record.plan->is_in_loop) return all;
    if (!hidden.empty()) {
      all.assign(inputs.begin(), inputs.end());
      all.insert(all.end(), hidden.begin(), hidden.end());
      if (record.plan->is_random) all[inputs.size()] = random_key_in(hidden[0], trip);
      inputs = all;
    }
    if (++record.runs == 1 && keeps_inputs) record.inputs.assign(inputs.begin(), inputs.end());
    const ForkHold hold = model.begin_work();
    return with_context([&] { return model.file; }, [&] { return executor.run(record.program, inputs); });
  };
  const auto resume = [this, stage](const Reply& reply, Tensors inputs) {
    return make_ready(model.next_stage(stage, reply, inputs, specialise));
  };
  return {stage.plan->next, run_once, resume};
}

std::vector<Tensor> hidden_inputs(const PlannedStage& stage, const std::function<Tensor()>& key) {
  std::vector<Tensor> tensors;
  if (stage.plan->is_random) tensors.push_back(key());
  for (const SizeTable& table : stage.plan->tables) tensors.push_back(table.at(stage.sizes));
  return tensors;
}

std::vector<Tensor> PlannedRun::run(Feed<Tensor> inputs) {
  ReadyStage first =
      make_ready(model.first_stage(types_of(inputs.items), inputs.fed, {specialise, [&] { return inputs.items; }}));
  return run_stages(model.onnx, std::move(first), std::move(inputs.items));
}

}  // namespace inferfuse
