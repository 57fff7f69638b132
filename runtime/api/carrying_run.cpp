#include "runtime/api/carrying_run.h"

#include <utility>

#include "graph/support/fail.h"
#include "importers/onnx/random_key.h"

namespace inferfuse {

std::vector<ProgramPtr> CarryingRun::run() {
  if (executor.is_capturing(stream)) invalid("{}: a context that carries tensors cannot be captured", model.file);
  try {
    run_all_stages();
  } catch (...) {
    carried.abandon_run();
    throw;
  }
  return std::move(programs);
}

void CarryingRun::run_all_stages() {
  if (std::optional<BoundStage> expected = forecast.take(given, carried, *model.backend)) {
    programs.push_back(expected->program);
    run_last(std::move(*expected));
    return;
  }
  InputViews inputs = with_context([&] { return model.file; }, [&] { return carried.begin_run(given.items); });
  const auto without_carried = [&] {
    InputViews others = inputs;
    for (const CarriedEnds& ends : carried.ends()) others[ends.input.value_or(0)].shape = {0};
    return others;
  };
  const Sampler on_host = [&] {
    return with_context([&] { return model.file; }, [&] { return fetch(without_carried()); });
  };
  const PlannedStage first = model.first_stage(types_in(inputs), given.fed, {.sample = on_host}, carried.ends());
  if (first.plan->next) {
    with_context([&] { return model.file; }, [&] { executor.wait_for(stream); });
    run_stages(
        model.onnx, make_ready(first), placed(without_carried()),
        [&](const PlacedTensor& x) { return memory.fetch(x); }, model.host_memory);
  } else {
    run_last(bind_last(first, programs.emplace_back(model.program_for(first)), std::move(inputs)));
  }
}

ReadyStage CarryingRun::make_ready(const PlannedStage& stage) {
  const ProgramPtr program = programs.emplace_back(model.program_for(stage));
  const auto run_once = [this, stage, program](const PlacedTensors& tensors, std::uint64_t trip) {
    auto inputs = views_of<InputViews>(tensors);
    if (!stage.plan->next && !stage.plan->is_in_loop) {
      run_last(bind_last(stage, program, std::move(inputs)));
      return PlacedTensors();
    }
    return with_context([&] { return model.file; },
                        [&] {
                          PlacedTensors results = memory.make_results(stage);
                          carried.bind_inputs(stage, *program, inputs);
                          BoundStage bound{stage, program, std::move(inputs), views_of<OutputViews>(results)};
                          execute(bound, trip);
                          return results;
                        });
  };
  const auto resume = [this, stage](const Reply& reply, const PlacedTensors& inputs) {
    return make_ready(model.next_stage(stage, reply, [&] { return memory.fetch(inputs); }, Specialise::no));
  };
  return {stage.plan->next, run_once, resume};
}

BoundStage CarryingRun::bind_last(PlannedStage stage, ProgramPtr program, InputViews inputs) {
  OutputViews outputs = with_context([&] { return model.file; },
                                     [&] {
                                       carried.bind_inputs(stage, *program, inputs);
                                       return carried.bind_outputs(stage, inputs);
                                     });
  return {std::move(stage), std::move(program), std::move(inputs), std::move(outputs)};
}

void CarryingRun::run_last(BoundStage bound) {
  carried.place_outputs(OutputViews(carried.outputs().size()), bound.outputs);
  bool has_outputs = false;
  const auto ask_for_outputs = [&] {
    if (std::exchange(has_outputs, true)) return;
    const std::vector<TensorType> types = carried.returned(bound.stage);
    const OutputViews outputs = outputs_for(types);
    check_outputs(carried.outputs(), types, given.items, outputs);
    carried.place_outputs(outputs, bound.outputs);
  };
  const auto look_ahead = [&] {
    if (programs.size() == 1) forecast.make(bound, *model.backend);
  };
  const bool has_stayed =
      with_context([&] { return model.file; }, [&] { return execute(bound, 0, ask_for_outputs, look_ahead); });
  carried.finish_run(bound.stage);
  if (has_stayed) forecast.keep(std::move(bound), given.fed);
}

bool CarryingRun::execute(BoundStage& bound, std::uint64_t trip, const std::function<void()>& complete_outputs,
                          const std::function<void()>& meanwhile) {
  const std::vector<Tensor> hidden = bound.stage.hidden_inputs([&] { return random_key_in(random_key(), trip); });
  for (const Tensor& tensor : hidden) bound.inputs.push_back(view_of(tensor));
  if (executor.run_in_place(bound.program, bound.inputs, {bound.outputs, complete_outputs}, stream)) {
    try {
      meanwhile();
      if (stream) executor.wait();
      bound.inputs.resize(bound.inputs.size() - hidden.size());
      return true;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a second run repairs an overflow, or fails alike.
    }
  }
  complete_outputs();
  execute_through_host(bound);
  return false;
}

void CarryingRun::execute_through_host(const BoundStage& bound) {
  const auto& [stage, program, inputs, outputs] = bound;
  // This way also brings a carried tensor into the type that the program keeps it in.
  std::vector<Tensor> tensors = fetch(inputs);
  for (const CarriedUse& use : stage.plan->carried) {
    if (use.in_place && use.ends.input)
      tensors[*use.ends.input] = tensors[*use.ends.input].cast(model.outputs[use.ends.output].type);
  }
  const std::vector<Tensor> results = executor.run(program, tensors);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const DataType element = results[i].type();
    executor.deliver(view_of(results[i]), element == outputs[i].type ? outputs[i] : carried.change_type(i, element),
                     stream);
  }
  executor.wait();
}

std::vector<Tensor> CarryingRun::fetch(const InputViews& views) const {
  std::vector<Tensor> tensors;
  tensors.reserve(views.size());
  for (const TensorView<const void>& view : views)
    tensors.push_back(element_count(view.shape) > 0 ? executor.fetch(view, stream) : Tensor(view.type, view.shape));
  return tensors;
}

std::vector<TensorType> types_in(const InputViews& views) {
  std::vector<TensorType> types;
  types.reserve(views.size());
  for (const TensorView<const void>& view : views) types.push_back({view.type, view.shape});
  return types;
}

}  // namespace inferfuse
