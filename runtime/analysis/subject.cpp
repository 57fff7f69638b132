#include "runtime/analysis/subject.h"

#include "graph/support/fail.h"
#include "runtime/api/model_state.h"

namespace inferfuse {

Subject Subject::of(const Model& model, const NamedTensors& inputs) {
  const Model::State& state = *model.state_;
  Feed<Tensor> feed =
      with_context([&] { return state.file; }, [&] { return check_inputs(state.declared_inputs(), inputs); });
  return {state.onnx,          *state.backend,    state.options, state.rewrites, std::move(feed.items),
          std::move(feed.fed), model.state_.get()};
}

std::vector<Tensor> Subject::run_stages(const std::function<GraphRunner(StageWork)>& prepare) const {
  const ForkHold hold = state != nullptr ? state->begin_work() : ForkHold();
  int number = 0;
  const auto prepare_stage = [&](Stage& stage, Tensors tensors) {
    return prepare({std::move(stage.graph), tensors, number++, !stage.next && !stage.is_in_loop});
  };
  return lower_and_run(onnx, inputs, prepare_stage, fed, options.seed.value_or(0));
}

GraphRunner Subject::runner(const ProgramPtr& program) const {
  if (!executor) executor = backend.make_executor();
  return [program, shared = executor](Tensors tensors) { return shared->run(program, tensors); };
}

const std::string& Subject::input_name(std::size_t index) const {
  const std::size_t needed = onnx.inputs().size();
  return (index < needed ? onnx.inputs()[index] : onnx.optional_inputs()[fed[index - needed]]).name;
}

std::vector<std::string> Subject::names_of(const Origins& origins) const {
  std::vector<std::string> names;
  for (const int origin : origins) names.push_back(onnx.node_name(origin));
  return names;
}

}  // namespace inferfuse
