#include <algorithm>

#include "graph/fail.h"
#include "runtime/model_state.h"

namespace inferfuse {
namespace {

std::string declared_type(const TensorInfo& info) {
  std::string text(to_string(info.type));
  if (!info.shape) return text;
  text += '[';
  for (const Dimension& dimension : *info.shape) {
    if (text.back() != '[') text += ',';
    text += dimension.size ? std::to_string(*dimension.size) : dimension.symbol.empty() ? "?" : dimension.symbol;
  }
  return text + ']';
}

bool matches(const TensorInfo& info, const Tensor& tensor) {
  const auto fits = [](const Dimension& dimension, std::int64_t size) { return dimension.size.value_or(size) == size; };
  return tensor.type() == info.type && (!info.shape || std::ranges::equal(*info.shape, tensor.shape(), fits));
}

}  // namespace

std::vector<Tensor> check_inputs(const std::vector<TensorInfo>& declared, const NamedTensors& given) {
  for (const auto& [name, tensor] : given) {
    if (std::ranges::count(declared, name, &TensorInfo::name) == 0) invalid("the model has no input '{}'", name);
  }
  std::vector<Tensor> tensors;
  for (const TensorInfo& info : declared) {
    const auto found = given.find(info.name);
    if (found == given.end()) invalid("input '{}' ({}) is missing", info.name, declared_type(info));
    if (!matches(info, found->second)) {
      invalid("input '{}' is {}, and the model wants {}", info.name, to_string(type_of(found->second)),
              declared_type(info));
    }
    tensors.push_back(found->second);
  }
  return tensors;
}

struct Context::State {
  std::shared_ptr<Model::State> model;
  std::unique_ptr<Executor> executor;
  /// The stages of the latest inference.
  std::vector<ProgramPtr> latest;

  /// Runs the model stage by stage, and shows each stage's program and inputs to `after_stage`.
  template <class Observer>
  std::vector<Tensor> run(const NamedTensors& inputs, const Observer& after_stage) {
    const auto name_file = [&] { return model->file; };
    std::vector<Tensor> tensors = with_context(name_file, [&] { return check_inputs(model->inputs, inputs); });
    latest.clear();
    for (Plan plan = model->first_plan(tensors);;) {
      latest.push_back(plan.program);
      std::vector<Tensor> results = with_context(name_file, [&] { return executor->run(plan.program, tensors); });
      after_stage(plan.program, tensors);
      if (!plan.next) return results;
      tensors.assign(results.begin(), results.end() - 1);
      plan = model->next_plan(plan, tensors, results.back());
    }
  }
};

Context::Context(const Model& model)
    : state_(std::make_unique<State>(State{model.state_, model.state_->backend->make_executor()})) {}

Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

NamedTensors Context::run(const NamedTensors& inputs) {
  const std::vector<Tensor> results = state_->run(inputs, [](const ProgramPtr&, Tensors) {});
  NamedTensors outputs;
  for (std::size_t i = 0; i < results.size(); ++i) outputs[state_->model->outputs[i].name] = results[i];
  return outputs;
}

std::vector<double> Context::time(const NamedTensors& inputs, int iterations) {
  if (iterations < 1) invalid("timing needs at least one iteration");
  std::vector<double> totals(iterations);
  state_->run(inputs, [&](const ProgramPtr& program, Tensors tensors) {
    std::ranges::transform(totals, state_->executor->time(program, tensors, iterations), totals.begin(), std::plus{});
  });
  return totals;
}

std::vector<double> Context::time_kernels(const NamedTensors& inputs) {
  std::vector<double> times;
  state_->run(inputs, [&](const ProgramPtr& program, Tensors tensors) {
    std::ranges::copy(state_->executor->time_launches(program, tensors), std::back_inserter(times));
  });
  return times;
}

CopyTimes Context::time_copies(const NamedTensors& inputs) {
  CopyTimes total;
  state_->run(inputs, [&](const ProgramPtr& program, Tensors tensors) {
    const CopyTimes stage = state_->executor->time_copies(program, tensors);
    total.to_device += stage.to_device;
    total.to_host += stage.to_host;
  });
  return total;
}

std::vector<KernelInfo> Context::kernels() const {
  std::vector<KernelInfo> kernels;
  for (const ProgramPtr& program : state_->latest) {
    for (const LaunchInfo& launch : program->launches()) {
      KernelInfo& kernel = kernels.emplace_back(KernelInfo{launch.operation, launch.implementation});
      for (const int origin : launch.origins) kernel.onnx_nodes.push_back(state_->model->onnx.node_name(origin));
    }
  }
  return kernels;
}

}  // namespace inferfuse
