#include "provider/fused_node.h"

#include <map>
#include <string>
#include <utility>

namespace inferfuse::provider {
namespace {

NamedTensors borrow(const std::vector<TensorInfo>& declared, const InputViews& views) {
  NamedTensors tensors;
  for (std::size_t i = 0; i < views.size(); ++i) {
    auto* elements = static_cast<std::byte*>(const_cast<void*>(views[i].data));
    tensors[declared[i].name] = Tensor(views[i].type, views[i].shape, {std::shared_ptr<void>(), elements});
  }
  return tensors;
}

}  // namespace

FusedNode::FusedNode(Model model, Ort::ConstNode node, bool warms_up)
    : OrtNodeComputeInfo{.ort_version_supported = api_version}, model_(std::move(model)), must_warm_up_(warms_up) {
  std::map<std::string, std::size_t> places;
  std::size_t place = 0;
  for (const Ort::ConstValueInfo& input : node.GetInputs()) places[input.GetName()] = place++;
  for (const TensorInfo& input : model_.inputs()) places_.push_back(places.at(input.name));

  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext* /*context*/, void** state) -> OrtStatus* {
    *state = static_cast<FusedNode*>(self);
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* /*self*/, void* state, OrtKernelContext* call) {
    return status_of([&] { static_cast<FusedNode*>(state)->run(Ort::KernelContext(call)); });
  };
  ReleaseState = [](OrtNodeComputeInfo* /*self*/, void* /*state*/) {};
}

void FusedNode::run(Ort::KernelContext call) {
  InputViews inputs;
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Ort::ConstValue value = call.GetInput(places_[i]);
    inputs.push_back({model_.inputs()[i].type, value.GetTensorTypeAndShapeInfo().GetShape(), value.GetTensorRawData()});
  }
  const auto make_outputs = [&](const std::vector<Shape>& shapes) {
    OutputViews outputs;
    for (std::size_t i = 0; i < shapes.size(); ++i)
      outputs.push_back({model_.outputs()[i].type, shapes[i], call.GetOutput(i, shapes[i]).GetTensorMutableRawData()});
    return outputs;
  };

  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.emplace_back(model_);
  Context context = std::move(idle_.back());
  idle_.pop_back();
  if (must_warm_up_) context.warm_up_on(borrow(model_.inputs(), inputs));
  must_warm_up_ = false;
  lock.unlock();

  context.run_making_outputs(inputs, make_outputs);
  lock.lock();
  idle_.push_back(std::move(context));
}

}  // namespace inferfuse::provider
