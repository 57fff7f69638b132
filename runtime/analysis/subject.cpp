#include "runtime/analysis/subject.h"

#include "graph/support/fail.h"
#include "importers/onnx/random_key.h"
#include "runtime/api/model_state.h"

namespace inferfuse {

Subject Subject::of(const Model& model, const NamedTensors& inputs) {
  const Model::State& state = *model.state_;
  Feed<Tensor> feed =
      with_context([&] { return state.file; }, [&] { return check_inputs(state.declared_inputs(), inputs); });
  return {state.onnx,          *state.backend,    state.options, state.rewrites, std::move(feed.items),
          std::move(feed.fed), model.state_.get()};
}

std::vector<Tensor> Subject::run_stages(const std::function<std::vector<Tensor>(StageWork)>& run) const {
  std::vector<Tensor> tensors = inputs;
  Stage stage = onnx.lower(types_of(tensors), fed);
  for (int number = 0;; ++number) {
    // Every pass over the stages draws the numbers of the model's first run.
    if (stage.is_random) tensors.push_back(random_key(options.seed.value_or(0), 0));
    tensors = run({std::move(stage.graph), tensors, number, !stage.next});
    if (!stage.next || tensors.empty()) return tensors;
    stage = onnx.resume(*stage.next, tensors.back());
    tensors.pop_back();
  }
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
