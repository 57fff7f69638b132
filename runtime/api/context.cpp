#include <algorithm>
#include <random>
#include <set>

#include "graph/support/fail.h"
#include "importers/onnx/random_key.h"
#include "runtime/api/carrying_run.h"
#include "runtime/api/planned_run.h"
#include "runtime/api/shape_grid.h"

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

Feed<Tensor> made_up(const Feed<TensorType>& types) {
  Feed<Tensor> inputs{.fed = types.fed};
  for (const TensorType& type : types.items) inputs.items.push_back(made_up(type));
  return inputs;
}

std::vector<Shape> shapes_of(TensorTypes types) {
  std::vector<Shape> shapes;
  for (const TensorType& type : types) shapes.push_back(type.shape);
  return shapes;
}

OutputViews ask(const OutputMaker& make_outputs, TensorTypes types) {
  const SafePoint safe;
  return make_outputs(shapes_of(types));
}

}  // namespace

struct Context::State {
  using ViewFeed = Feed<TensorView<const void>>;

  std::shared_ptr<Model::State> model;
  std::unique_ptr<Executor> executor;
  CarriedState carried;
  Forecast forecast;
  StageMemory memory{*executor};
  /// The stages of the latest inference.
  std::vector<ProgramPtr> latest;
  /// For the random numbers of the next run, once something has needed it.
  std::optional<Tensor> key;
  /// The tables that callers' graphs copy from.
  std::vector<Tensor> captured_tables;

  /// Calls `body`, and puts the model's file in front of its errors.
  template <class Body>
  decltype(auto) naming_file(const Body& body) const {
    const ForkHold hold = model->begin_work();
    return with_context([&] { return model->file; }, body);
  }

  void refuse_if_carrying() const {
    if (!carried.is_empty())
      invalid("{}: a context that carries tensors can only run; to warm it up, run it and then reset it", model->file);
  }

  /// Finding shapes and timing use the key without using it up, so that they see what the next run will draw.
  const Tensor& next_key() {
    if (!key) key = random_key(model->options.seed.value_or(0), model->keys_taken++);
    return *key;
  }

  /// Runs the model stage by stage. If asked, it also gives those with their inputs.
  PlacedTensors run_stages(PlacedTensors inputs, const FedInputs& fed, Specialise specialise,
                           std::deque<StageRun>* stages = nullptr, Destination destination = {}) {
    refuse_if_carrying();
    latest.clear();
    PlannedRun whole{*model, *executor, memory, specialise, [&] { return next_key(); }, stages != nullptr};
    whole.destination = std::move(destination);
    PlacedTensors results = whole.run(std::move(inputs), fed);
    for (const StageRun& stage : whole.stages) latest.push_back(stage.program);
    if (stages != nullptr) *stages = std::move(whole.stages);
    return results;
  }

  PlacedTensors run_stages(const Feed<Tensor>& inputs, Specialise specialise, std::deque<StageRun>* stages = nullptr) {
    return run_stages(placed(inputs.items), inputs.fed, specialise, stages);
  }

  PlacedTensors run_stages(const ViewFeed& inputs, CallerStream stream, Destination destination = {}) {
    naming_file([&] { executor->wait_for(stream); });
    return run_stages(placed(inputs.items), inputs.fed, Specialise::no, nullptr, std::move(destination));
  }

  /// `Inputs` is NamedTensors or InputViews.
  template <class Inputs>
  auto checked(const Inputs& inputs) const {
    return naming_file([&] { return check_inputs({carried.inputs(), model->optional_inputs}, inputs); });
  }

  std::deque<StageRun> stages_to_time(const NamedTensors& inputs) {
    std::deque<StageRun> stages;
    run_stages(checked(inputs), Specialise::if_new, &stages);
    return stages;
  }

  std::vector<Tensor> fetch(const InputViews& inputs, CallerStream stream) const {
    std::vector<Tensor> tensors;
    for (const TensorView<const void>& input : inputs) tensors.push_back(executor->fetch(input, stream));
    return tensors;
  }

  PlannedStage first_stage(const ViewFeed& inputs, CallerStream stream) const {
    return model->first_stage(types_in(inputs.items), inputs.fed,
                              {.sample = [&] { return fetch(inputs.items, stream); },
                               .check = [&] { naming_file([&] { executor->check_not_capturing(stream); }); }});
  }

  bool run_in_place(const PlannedStage& stage, const InputViews& inputs, const OutputViews& outputs,
                    CallerStream stream) {
    const std::vector<Tensor> hidden = stage.hidden_inputs([&] { return next_key(); });
    if (hidden.empty()) return executor->run_in_place(latest[0], inputs, {outputs}, stream);
    if (executor->is_capturing(stream)) {
      if (stage.plan->is_random)
        invalid("a model that draws random numbers cannot be captured, since every replay would draw the same");
      captured_tables.insert(captured_tables.end(), hidden.begin(), hidden.end());
    }
    // CUDA has read pageable memory by the time that an asynchronous copy from it returns.
    InputViews all = inputs;
    for (const Tensor& tensor : hidden) all.push_back(view_of(tensor));
    return executor->run_in_place(latest[0], all, {outputs}, stream);
  }

  /// `outputs_for` gives the views for results of some types. It is called once.
  template <class Outputs>
  void run(const ViewFeed& inputs, const Outputs& outputs_for, CallerStream stream) {
    if (!carried.is_empty()) {
      const ForkHold hold = model->begin_work();
      latest =
          CarryingRun{
              *model, *executor, memory, carried, forecast, inputs, outputs_for, stream, [&] { return next_key(); }}
              .run();
      key.reset();
      return;
    }
    const PlannedStage stage = first_stage(inputs, stream);
    latest.assign(1, model->program_for(stage));
    std::optional<OutputViews> outputs;
    const auto outputs_of = [&](TensorTypes types) -> const OutputViews& {
      if (outputs) return *outputs;
      outputs = outputs_for(types);
      naming_file([&] { check_outputs(model->outputs, types, inputs.items, *outputs); });
      return *outputs;
    };
    const OutputViews* whole = stage.plan->next ? nullptr : &outputs_of(stage.results());
    if (whole == nullptr || !naming_file([&] { return run_in_place(stage, inputs.items, *whole, stream); })) {
      const PlacedTensors results = run_stages(inputs, stream, [&](TensorTypes types) -> const OutputViews& {
        const OutputViews& views = outputs_of(types);
        // Making them may have put work on the stream.
        naming_file([&] { executor->wait_for(stream); });
        return views;
      });
      for (std::size_t i = 0; const TensorView<const void>& result : views_of<InputViews>(results)) {
        const TensorView<void>& output = (outputs ? *outputs : outputs_of(types_of(results)))[i++];
        naming_file([&] { executor->deliver(result, output, stream); });
      }
    }
    key.reset();
  }
};

Context::Context(const Model& model) : Context(model, {}) {}

Context::Context(const Model& model, const Carry& carry) {
  Model::State& shared = *model.state_;
  const ForkHold hold = shared.begin_work();
  std::unique_ptr<Executor> executor = shared.backend->make_executor();
  CarriedState carried = with_context([&] { return shared.file; },
                                      [&] { return CarriedState(shared.inputs, shared.outputs, carry, *executor); });
  state_ = std::make_unique<State>(State{model.state_, std::move(executor), std::move(carried)});
}

Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

const std::vector<TensorInfo>& Context::inputs() const { return state_->carried.inputs(); }

const std::vector<TensorInfo>& Context::outputs() const { return state_->carried.outputs(); }

NamedTensors Context::run(const NamedTensors& inputs) {
  const Feed<Tensor> feed = state_->checked(inputs);
  PlacedTensors results;
  if (state_->carried.is_empty()) {
    results = state_->run_stages(feed, Specialise::no);
    state_->key.reset();
  } else {
    const auto make_outputs = [&](TensorTypes types) {
      for (const TensorType& type : types) results.emplace_back(Tensor(type.element, type.shape));
      return views_of<OutputViews>(results);
    };
    state_->run({views_of<InputViews>(placed(feed.items)), feed.fed}, make_outputs, std::nullopt);
  }
  NamedTensors named;
  for (std::size_t i = 0; i < results.size(); ++i)
    named[outputs()[i].name] = state_->naming_file([&] { return state_->memory.fetch(results[i]); });
  return named;
}

void Context::run(const InputViews& inputs, const OutputViews& outputs) {
  state_->run(state_->checked(inputs), [&](TensorTypes) -> const OutputViews& { return outputs; }, std::nullopt);
}

void Context::run_making_outputs(const InputViews& inputs, const OutputMaker& make_outputs) {
  state_->run(state_->checked(inputs), [&](TensorTypes types) { return ask(make_outputs, types); }, std::nullopt);
}

void Context::enqueue(const InputViews& inputs, const OutputViews& outputs, void* stream) {
  state_->run(state_->checked(inputs), [&](TensorTypes) -> const OutputViews& { return outputs; }, stream);
}

void Context::enqueue_making_outputs(const InputViews& inputs, const OutputMaker& make_outputs, void* stream) {
  state_->run(state_->checked(inputs), [&](TensorTypes types) { return ask(make_outputs, types); }, stream);
}

void Context::wait() {
  state_->naming_file([&] { state_->executor->wait(); });
}

void Context::reset() {
  state_->naming_file([&] { state_->carried.reset(); });
}

Tensor Context::carried(std::string_view input) const {
  return state_->naming_file([&] { return state_->carried.get(input); });
}

void Context::set_carried(std::string_view input, const Tensor& tensor) {
  state_->naming_file([&] { state_->carried.set(input, tensor); });
}

void Context::reorder(const std::vector<std::int64_t>& rows) {
  state_->naming_file([&] { state_->carried.reorder(rows); });
}

std::vector<Shape> Context::warm_up(const std::vector<Shape>& shapes, const std::map<std::string, Shape>& optional) {
  state_->refuse_if_carrying();
  const Feed<TensorType> types =
      state_->naming_file([&] { return check_shapes(state_->model->declared_inputs(), shapes, optional); });
  return shapes_of(types_of(state_->run_stages(made_up(types), Specialise::yes)));
}

std::vector<Shape> Context::warm_up_on(const NamedTensors& inputs) {
  const Feed<Tensor> feed = state_->checked(inputs);
  // First, since a shape that has plans of its own visits no bucket.
  state_->run_stages(feed, Specialise::no);
  return shapes_of(types_of(state_->run_stages(feed, Specialise::yes)));
}

std::vector<Shape> Context::warm_up_range(const std::vector<ShapeRange>& ranges) {
  state_->refuse_if_carrying();
  Model::State& model = *state_->model;
  std::vector<Shape> largest_outputs;
  std::set<PlanPtr> plans;
  const auto types_for = [&](const std::vector<Shape>& shapes) {
    return state_->naming_file([&] { return check_shapes(model.declared_inputs(), shapes, {}); });
  };
  const ShapeGrid grid(model.inputs, ranges);
  grid.walk([&](const std::vector<Shape>& shapes) {
    const Feed<TensorType> types = types_for(shapes);
    const PlanPtr plan =
        model.first_stage(types.items, types.fed, {Specialise::to_bucket, [&] { return made_up(types).items; }}).plan;
    if (!plans.insert(plan).second) return;
    if (std::ssize(plans) > PlanCache::room_for(*plan)) {
      const std::vector<Pin>& pins = plan->trace->pins();
      invalid("{}: the ranges need more than the {} plans that a model keeps{}", model.file, PlanCache::room_for(*plan),
              pins.empty() ? "" : ", because each pins " + to_string(pins[0]));
    }
    const PlacedTensors outputs = state_->run_stages(made_up(types), Specialise::to_bucket);
    if (plans.size() == 1) largest_outputs = shapes_of(types_of(outputs));
  });
  if (std::ranges::none_of(plans, [](const PlanPtr& plan) { return plan->next != nullptr; })) return largest_outputs;

  // Only a run shows which plans its later stages take.
  constexpr std::size_t most_runs = 500;
  std::map<std::set<Digest>, std::size_t> routes;
  const auto route_of = [&](const std::vector<Shape>& shapes) {
    std::deque<StageRun> stages;
    state_->run_stages(made_up(types_for(shapes)), Specialise::to_bucket, &stages);
    std::set<Digest> route;
    for (const StageRun& stage : stages) route.insert(stage.plan->identity);
    return routes.try_emplace(std::move(route), routes.size()).first->second;
  };
  grid.bisect(route_of, most_runs);
  return largest_outputs;
}

std::vector<Shape> Context::output_shapes(const InputViews& inputs, void* stream) {
  state_->refuse_if_carrying();
  const State::ViewFeed feed = state_->checked(inputs);
  const PlannedStage stage = state_->first_stage(feed, stream);
  return shapes_of(stage.plan->next ? types_of(state_->run_stages(feed, stream)) : stage.results());
}

std::vector<double> Context::time(const NamedTensors& inputs, int iterations) {
  if (iterations < 1) invalid("timing needs at least one iteration");
  std::vector<double> totals(iterations);
  for (const StageRun& stage : state_->stages_to_time(inputs)) {
    const std::vector<double> times =
        state_->naming_file([&] { return state_->executor->time(stage.program, stage.inputs, iterations); });
    for (int i = 0; i < iterations; ++i) totals[i] += times[i] * static_cast<double>(stage.runs);
  }
  return totals;
}

std::vector<double> Context::time_kernels(const NamedTensors& inputs) {
  std::vector<double> times;
  for (const StageRun& stage : state_->stages_to_time(inputs)) {
    for (const double time :
         state_->naming_file([&] { return state_->executor->time_launches(stage.program, stage.inputs); }))
      times.push_back(time * static_cast<double>(stage.runs));
  }
  return times;
}

CopyTimes Context::time_copies(const NamedTensors& inputs) {
  const std::deque<StageRun> stages = state_->stages_to_time(inputs);
  const auto time_of = [&](const StageRun& stage) {
    return state_->naming_file([&] { return state_->executor->time_copies(stage.program, stage.inputs); });
  };
  CopyTimes times = time_of(stages.front());
  if (stages.size() > 1) times.to_host = time_of(stages.back()).to_host;
  return times;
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
