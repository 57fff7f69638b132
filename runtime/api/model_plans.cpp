// Finding the plan for each stage of an inference, and making it if there is none.
#include <algorithm>
#include <array>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "importers/onnx/random_key.h"
#include "runtime/api/model_state.h"
#include "runtime/plans/tracing.h"

namespace inferfuse {
namespace {

/// Answers become sizes while a request has no more arguments than this beyond a few for each input. A loop that asks
/// on every trip would otherwise lengthen the list without end.
constexpr std::int64_t max_answer_sizes = 64;

bool has_fixed_shape(const TensorInfo& info) {
  return info.shape && std::ranges::all_of(*info.shape, [](const Dimension& each) { return each.size.has_value(); });
}

/// The element types and the ranks.
Shape kinds_of(TensorTypes types) {
  Shape kinds;
  for (const TensorType& type : types)
    kinds.insert(kinds.end(), {static_cast<std::int64_t>(type.element), std::ssize(type.shape)});
  return kinds;
}

void add_inputs(StageRequest& stage, TensorTypes types) {
  for (const TensorType& type : types) {
    stage.key = stage.key.then(to_string(type.element)).then(std::as_bytes(std::span(type.shape)));
    stage.arguments.insert(stage.arguments.end(), type.shape.begin(), type.shape.end());
  }
}

}  // namespace

std::vector<TensorType> PlannedStage::results() const {
  std::vector<TensorType> types;
  for (const SizedType& type : plan->results) types.push_back(sizes(type));
  return types;
}

PlannedStage Model::State::first_stage(TensorTypes types, const FedInputs& fed, PlanRequest request,
                                       std::span<const CarriedEnds> carried) {
  StageRequest stage;
  Shape kinds(fed.begin(), fed.end());
  std::ranges::copy(kinds_of(types), std::back_inserter(kinds));
  add_inputs(stage, types);
  if (!fed.empty()) stage.key = stage.key.then(std::as_bytes(std::span(fed)));
  stage.kind = Digest{}.then(std::as_bytes(std::span(kinds)));
  if (!carried.empty()) {
    std::vector<std::size_t> places;
    for (const CarriedEnds& ends : carried) places.insert(places.end(), {ends.input.value_or(0), ends.output});
    stage.kind = stage.kind.then("carry").then(std::as_bytes(std::span(places)));
    stage.key = stage.key.then("carry").then(std::as_bytes(std::span(places)));
    stage.carried.assign(carried.begin(), carried.end());
  }
  const auto is_fixed = [&](std::size_t number) { return has_fixed_shape(optional_inputs[number]); };
  if (std::ranges::all_of(inputs, has_fixed_shape) && std::ranges::all_of(fed, is_fixed))
    request.specialise = Specialise::yes;
  bool is_new = false;
  const auto lower = [&](SizeTrace& trace) {
    is_new = true;
    return onnx.lower(types, fed, &trace);
  };
  PlannedStage planned = find_or_compile(std::move(stage), request, lower, false);
  if (is_new) {
    std::vector<Shape> shapes(inputs.size());
    std::ranges::transform(types.first(inputs.size()), shapes.begin(), &TensorType::shape);
    const std::scoped_lock lock(example_mutex_);
    examples_.try_emplace(planned.plan->tuned_for.has_value(), std::move(shapes));
  }
  return planned;
}

std::vector<Shape> Model::State::example_shapes() {
  const std::scoped_lock lock(example_mutex_);
  return built_shapes.empty() && !examples_.empty() ? examples_.rbegin()->second : built_shapes;
}

PlannedStage Model::State::next_stage(const PlannedStage& previous, const Reply& reply, const Sampler& sample,
                                      Specialise specialise) {
  StageRequest stage{previous.plan->identity, previous.request.arguments, previous.request.key};
  const bool is_rest = reply.to == previous.plan->next->rest.from.get();
  for (const CarriedUse& use : previous.plan->carried)
    stage.carried.push_back({is_rest ? use.handed_on : std::nullopt, use.ends.output});
  bool is_sizes = false;
  if (const std::optional<Tensor>& answer = reply.answer) {
    is_sizes = (answer->type() == DataType::int64 || answer->type() == DataType::int32) &&
               std::ssize(stage.arguments) + answer->size() <= max_answer_sizes + 4 * std::ssize(inputs);
    stage.key = stage.key.then(answer->bytes());
    if (is_sizes) std::ranges::copy(to_integers(*answer), std::back_inserter(stage.arguments));
    if (!is_sizes) stage.kind = stage.kind.then(answer->bytes());
  } else {
    const std::string_view part = is_rest ? "rest" : "body";
    stage.kind = stage.kind.then(part).then(std::as_bytes(std::span<const std::int64_t>(kinds_of(reply.new_inputs))));
    stage.key = stage.key.then(part);
    add_inputs(stage, reply.new_inputs);
  }
  return find_or_compile(
      std::move(stage), {specialise, sample}, [&](SizeTrace& trace) { return onnx.resume(reply, &trace, is_sizes); },
      previous.plan->hides_sizes || (reply.answer && !is_sizes));
}

ProgramPtr Model::State::program_for(const PlannedStage& stage) {
  if (!stage.plan->has_free_sizes) return stage.plan->program;
  const ForkHold hold = begin_work();
  return with_context([&] { return file; },
                      [&] {
                        ProgramPtr program = backend->resize(stage.plan->program, stage.sizes);
                        if (limits_host_memory())
                          check_host_memory(stage.results(), program->arena().bytes + program->workspace_bytes());
                        return program;
                      });
}

KernelArchive Model::State::archive() {
  const std::vector<PlanPtr> plans = plans_.tuned_plans();
  std::vector<ProgramPtr> programs;
  std::ranges::transform(plans, std::back_inserter(programs), &Plan::program);
  KernelArchive kernels = backend->archive(programs);
  for (const PlanPtr& plan : plans) kernels.plans.insert(plan->tuned_for.value_or(Digest{}).hex());
  return kernels;
}

PlannedStage Model::State::find_or_compile(StageRequest request, const PlanRequest& how, const Lower& lower,
                                           bool hides_sizes) {
  const ForkHold hold = begin_work();
  checkpoint();
  // A library plans for one shape at a time.
  const bool must_be_tuned = how.specialise == Specialise::yes || options.kernels == KernelSet::libraries ||
                             (!built_for_.empty() && built_for_.contains(request.key.hex()));
  std::optional<Match> match = plans_.find(request, must_be_tuned);
  if (match && match->plan->has_free_sizes && backend->is_outdated(*match->plan->program)) {
    if (how.check) how.check();
    plans_.forget(match->plan);
    return find_or_compile(std::move(request), how, lower, hides_sizes);
  }
  if (!match) {
    if (how.check) how.check();
    const bool tunes = must_be_tuned || how.specialise == Specialise::if_new;
    match = plans_.find_or_make(request, tunes,
                                [&] { return compile(request, tunes ? &how.sample : nullptr, lower, hides_sizes); });
  }
  return {std::move(request), std::move(match->plan), std::move(match->sizes)};
}

PlanPtr Model::State::compile(const StageRequest& request, const Sampler* sample_to_tune_on, const Lower& lower,
                              bool hides_sizes) {
  const bool tunes = sample_to_tune_on != nullptr;
  auto [stage, trace] = lower_traced(request.arguments, !tunes, lower);
  std::vector<CarriedUse> carried = carry_in_place(stage, request.carried);
  const auto plan =
      std::make_shared<Plan>(Plan{.kind = request.kind,
                                  .identity = tunes ? request.key : request.key.then(std::to_string(++plans_made_)),
                                  .trace = trace,
                                  .tuned_for = tunes ? std::optional(request.key) : std::nullopt,
                                  .has_free_sizes = stage.graph->has_free_sizes(),
                                  .hides_sizes = !tunes && (hides_sizes || !trace->pins().empty()),
                                  .next = stage.next,
                                  .is_in_loop = stage.is_in_loop,
                                  .is_random = stage.is_random,
                                  .tables = std::move(stage.tables),
                                  .carried = std::move(carried)});
  for (const Value output : stage.graph->outputs()) plan->results.push_back(output.sized_type());
  const std::vector<TensorType> results =
      PlannedStage{request, plan, trace->evaluate(request.arguments).value()}.results();

  with_context([&] { return file; },
               [&, &graph = stage.graph] {
                 // An output that is a constant would otherwise be made before it is refused.
                 check_host_memory(results, 0);
                 if (tunes) {
                   std::vector<Tensor> samples = (*sample_to_tune_on)();
                   for (const CarriedEnds& ends : request.carried) {
                     if (!ends.input) continue;
                     const Value input = graph->inputs()[*ends.input];
                     samples[*ends.input] = Tensor(input.element(), input.shape());
                   }
                   if (plan->is_random) samples.push_back(random_key(0, 0));
                   plan->program = backend->compile(std::move(graph), samples, rewrites);
                 } else {
                   plan->program = backend->compile_untuned(std::move(graph), rewrites, plan->hides_sizes);
                 }
                 if (!plan->has_free_sizes && limits_host_memory())
                   check_host_memory(results, plan->program->arena().bytes + plan->program->workspace_bytes());
               });
  trace->seal();
  if (options.log && !tunes) options.log(LogLevel::debug, "a new plan: " + describe(*trace));
  return plan;
}

void Model::State::check_host_memory(TensorTypes results, std::int64_t other_bytes) const {
  if (!limits_host_memory()) return;
  std::int64_t needed = other_bytes;
  for (const TensorType& type : results) needed += byte_count(type);
  if (needed > options.memory_limit)
    failed("an inference needs {} bytes, and the memory limit is {}", needed, options.memory_limit);
}

}  // namespace inferfuse
