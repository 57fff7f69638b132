#include "graph/support/fail.h"
#include "graph/support/text.h"
#include "importers/onnx/random_key.h"
#include "inferfuse/analysis.h"
#include "runtime/analysis/subject.h"
#include "runtime/api/planned_run.h"

namespace inferfuse {
namespace {

/// A loop may make a stage for each trip, if its state grows or is a sequence.
constexpr int most_stages = 20;

std::string describe_sizes(const Plan& plan, const std::vector<TensorInfo>& outputs) {
  std::string text;
  const auto add = [&](std::string_view heading, std::string_view rest) {
    text += fmt::format("  {:<10}{}\n", heading, single_line(rest));
  };
  if (plan.next && plan.next->loop) add("starts", plan.next->loop->name);
  if (plan.next && !plan.next->loop) add("asks for", to_string(plan.results.back()));
  for (std::size_t i = 0; !plan.next && !plan.is_in_loop && i < outputs.size(); ++i)
    add("output", fmt::format("{}: {}", outputs[i].name, to_string(plan.results[i])));
  for (const Pin& pin : plan.trace->pins()) add("pins", to_string(pin));
  for (const std::string& guard : plan.trace->guards()) add("guard", guard);
  return text;
}

}  // namespace

std::string print_sizes(const Model& model, const NamedTensors& inputs) {
  const Subject subject = Subject::of(model, inputs);
  const std::unique_ptr<Executor> executor = subject.backend.make_executor();
  StageMemory memory(*executor);
  PlannedRun whole{*subject.state, *executor, memory, Specialise::no,
                   [&] { return random_key(subject.options.seed.value_or(0), 0); }};
  whole.runs_last_stage = false;
  whole.run(placed(subject.inputs), subject.fed);
  std::string text;
  int number = 0;
  for (const StageRun& stage : whole.stages) {
    if (++number > most_stages) return text + "and more stages\n";
    text += fmt::format("stage {}{}{}\n", number, stage.plan->is_in_loop ? ", in a loop" : "",
                        stage.plan->tuned == Tuned::for_shape ? ", for these shapes alone" : "");
    text += describe_sizes(*stage.plan, subject.state->outputs);
  }
  return text;
}

}  // namespace inferfuse
