#include "runtime/analysis/subject.h"

#include "graph/support/fail.h"
#include "runtime/api/model_state.h"

namespace inferfuse {

Subject Subject::of(const Model& model, const NamedTensors& inputs) {
  const Model::State& state = *model.state_;
  return {state.onnx, *state.backend, state.options, state.rewrites,
          with_context([&] { return state.file; }, [&] { return check_inputs(state.inputs, inputs); })};
}

std::vector<Tensor> Subject::run_stages(const std::function<std::vector<Tensor>(StageWork)>& run) const {
  std::vector<Tensor> tensors = inputs;
  Stage stage = onnx.lower(types_of(tensors));
  for (int number = 0;; ++number) {
    tensors = run({std::move(stage.graph), tensors, number, !stage.next});
    if (!stage.next || tensors.empty()) return tensors;
    stage = onnx.resume(*stage.next, tensors.back());
    tensors.pop_back();
  }
}

std::vector<std::string> Subject::names_of(const Origins& origins) const {
  std::vector<std::string> names;
  for (const int origin : origins) names.push_back(onnx.node_name(origin));
  return names;
}

}  // namespace inferfuse
