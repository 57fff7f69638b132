#include "graph/support/fail.h"
#include "importers/onnx/random_key.h"
#include "inferfuse/analysis.h"
#include "runtime/analysis/subject.h"
#include "runtime/api/model_state.h"

namespace inferfuse {
namespace {

/// A loop that asks for its condition has a stage for each trip.
constexpr int most_stages = 20;

std::string describe(const Plan& plan, const std::vector<TensorInfo>& outputs) {
  std::string text;
  if (plan.next) text += fmt::format("  asks for  {}\n", to_string(plan.results.back()));
  for (std::size_t i = 0; !plan.next && i < outputs.size(); ++i)
    text += fmt::format("  output    {}: {}\n", outputs[i].name, to_string(plan.results[i]));
  for (const Pin& pin : plan.trace->pins()) text += fmt::format("  pins      {}\n", to_string(pin));
  for (const std::string& guard : plan.trace->guards()) text += fmt::format("  guard     {}\n", guard);
  return text;
}

}  // namespace

std::string print_sizes(const Model& model, const NamedTensors& inputs) {
  const Subject subject = Subject::of(model, inputs);
  auto& state = *subject.state;
  const std::unique_ptr<Executor> executor = subject.backend.make_executor();
  std::vector<Tensor> tensors = subject.inputs;
  PlannedStage stage = state.first_stage(types_of(tensors), subject.fed, {.sample = [&] { return tensors; }});
  std::string text;
  for (int number = 1; number <= most_stages; ++number) {
    text += fmt::format("stage {}{}\n", number, stage.plan->tuned_for ? ", for these shapes alone" : "");
    text += describe(*stage.plan, state.outputs);
    if (!stage.plan->next) return text;
    if (stage.plan->is_random) tensors.push_back(random_key(subject.options.seed.value_or(0), 0));
    for (const SizeTable& table : stage.plan->tables) tensors.push_back(table.at(stage.sizes));
    const std::vector<Tensor> results = executor->run(state.program_for(stage), tensors);
    tensors.assign(results.begin(), results.end() - 1);
    stage = state.next_stage(stage, tensors, results.back(), Specialise::no);
  }
  return text + "and more stages\n";
}

}  // namespace inferfuse
