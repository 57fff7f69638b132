#include <algorithm>
#include <random>

#include "graph/support/fail.h"
#include "runtime/api/model_state.h"

namespace inferfuse {
namespace {

/// Tuning on zeros would mislead, since a GPU runs faster on them. Integers may be indices, so they are zeros.
Tensor made_up(const TensorType& type) {
  if (!is_floating(type.element)) return {type.element, type.shape};
  Tensor values(DataType::float32, type.shape);
  std::minstd_rand generator;
  std::uniform_real_distribution<float> distribution(-1, 1);
  for (float& value : values.elements<float>()) value = distribution(generator);
  return values.cast(type.element);
}

std::vector<Shape> shapes_of(TensorTypes types) {
  std::vector<Shape> shapes;
  for (const TensorType& type : types) shapes.push_back(type.shape);
  return shapes;
}

}  // namespace

struct Context::State {
  using Observer = std::function<void(const ProgramPtr& program, Tensors inputs)>;

  std::shared_ptr<Model::State> model;
  std::unique_ptr<Executor> executor;
  /// The stages of the latest inference.
  std::vector<ProgramPtr> latest;

  /// Calls `body`, and puts the model's file in front of its errors.
  template <class Body>
  decltype(auto) naming_file(const Body& body) const {
    return with_context([&] { return model->file; }, body);
  }

  /// Runs the model stage by stage, and shows each stage's program and inputs to `after_stage`.
  std::vector<Tensor> run_stages(std::vector<Tensor> tensors, Specialise specialise, const Observer& after_stage = {}) {
    latest.clear();
    for (Plan plan = model->first_plan(types_of(tensors), {specialise, [&] { return tensors; }});;) {
      latest.push_back(plan.program);
      std::vector<Tensor> results = naming_file([&] { return executor->run(plan.program, tensors); });
      if (after_stage) after_stage(plan.program, tensors);
      if (!plan.next) return results;
      tensors.assign(results.begin(), results.end() - 1);
      plan = model->next_plan(plan, tensors, results.back(), specialise);
    }
  }

  std::vector<Tensor> run(const NamedTensors& inputs, Specialise specialise, const Observer& after_stage = {}) {
    return run_stages(naming_file([&] { return check_inputs(model->inputs, inputs); }), specialise, after_stage);
  }

  std::vector<Tensor> fetch(const InputViews& inputs, CallerStream stream) const {
    std::vector<Tensor> tensors;
    for (const TensorView<const void>& input : inputs) tensors.push_back(executor->fetch(input, stream));
    return tensors;
  }

  Plan first_plan(const InputViews& inputs, CallerStream stream) const {
    return model->first_plan(naming_file([&] { return check_inputs(model->inputs, inputs); }),
                             {.sample = [&] { return fetch(inputs, stream); },
                              .check = [&] { naming_file([&] { executor->check_not_capturing(stream); }); }});
  }

  std::vector<Tensor> run_through_host(const InputViews& inputs, CallerStream stream) {
    return run_stages(naming_file([&] { return fetch(inputs, stream); }), Specialise::no);
  }

  void run(const InputViews& inputs, const OutputViews& outputs, CallerStream stream) {
    if (const Plan plan = first_plan(inputs, stream); !plan.next) {
      latest.assign(1, plan.program);
      const bool done = naming_file([&] {
        check_outputs(model->outputs, plan.results, inputs, outputs);
        return executor->run_in_place(plan.program, inputs, outputs, stream);
      });
      if (done) return;
    }
    const std::vector<Tensor> results = run_through_host(inputs, stream);
    naming_file([&] {
      check_outputs(model->outputs, types_of(results), inputs, outputs);
      for (std::size_t i = 0; i < results.size(); ++i) executor->deliver(results[i], outputs[i], stream);
    });
  }
};

Context::Context(const Model& model)
    : state_(std::make_unique<State>(State{model.state_, model.state_->backend->make_executor()})) {}

Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

NamedTensors Context::run(const NamedTensors& inputs) {
  const std::vector<Tensor> results = state_->run(inputs, Specialise::no);
  NamedTensors outputs;
  for (std::size_t i = 0; i < results.size(); ++i) outputs[state_->model->outputs[i].name] = results[i];
  return outputs;
}

void Context::run(const InputViews& inputs, const OutputViews& outputs) { state_->run(inputs, outputs, std::nullopt); }

void Context::enqueue(const InputViews& inputs, const OutputViews& outputs, void* stream) {
  state_->run(inputs, outputs, stream);
}

void Context::wait() {
  state_->naming_file([&] { state_->executor->wait(); });
}

std::vector<Shape> Context::warm_up(const std::vector<Shape>& shapes) {
  std::vector<Tensor> inputs;
  for (const TensorType& type : state_->naming_file([&] { return check_shapes(state_->model->inputs, shapes); }))
    inputs.push_back(made_up(type));
  return shapes_of(types_of(state_->run_stages(std::move(inputs), Specialise::yes)));
}

std::vector<Shape> Context::output_shapes(const InputViews& inputs, void* stream) {
  const Plan plan = state_->first_plan(inputs, stream);
  return shapes_of(plan.next ? types_of(state_->run_through_host(inputs, stream)) : plan.results);
}

std::vector<double> Context::time(const NamedTensors& inputs, int iterations) {
  if (iterations < 1) invalid("timing needs at least one iteration");
  std::vector<double> totals(iterations);
  state_->run(inputs, Specialise::if_new, [&](const ProgramPtr& program, Tensors tensors) {
    std::ranges::transform(totals, state_->executor->time(program, tensors, iterations), totals.begin(), std::plus{});
  });
  return totals;
}

std::vector<double> Context::time_kernels(const NamedTensors& inputs) {
  std::vector<double> times;
  state_->run(inputs, Specialise::if_new, [&](const ProgramPtr& program, Tensors tensors) {
    std::ranges::copy(state_->executor->time_launches(program, tensors), std::back_inserter(times));
  });
  return times;
}

CopyTimes Context::time_copies(const NamedTensors& inputs) {
  CopyTimes total;
  state_->run(inputs, Specialise::if_new, [&](const ProgramPtr& program, Tensors tensors) {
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
