#include "graph/fail.h"
#include "runtime/model_state.h"
#include "runtime/rewrite_options.h"

namespace inferfuse {
namespace {

std::vector<TensorInfo> describe(const std::vector<DeclaredTensor>& tensors) {
  std::vector<TensorInfo> infos;
  for (const DeclaredTensor& tensor : tensors) {
    TensorInfo info{tensor.name, tensor.type};
    if (tensor.shape) {
      info.shape.emplace();
      for (const DeclaredDimension& dimension : *tensor.shape)
        info.shape->push_back({dimension.size, dimension.symbol});
    }
    infos.push_back(std::move(info));
  }
  return infos;
}

/// Settles `options.device` and `options.precision` too.
std::unique_ptr<Backend> open_backend(Options& options, const OriginNamer& namer, std::optional<KernelArchive> engine) {
  if (!options.target.empty()) return make_planning_backend(options, namer);
  if (options.device != Device::cpu) {
    try {
      auto backend = make_cuda_backend(options, namer, std::move(engine));
      options.device = Device::cuda;
      return backend;
    } catch (const Error& error) {
      if (options.device == Device::cuda)
        throw Error(error.kind(), fmt::format("cannot use cuda:{}, because {}", options.device_index, error.what()));
      log(options, LogLevel::info, fmt::format("using the CPU, because {}", error.what()));
    }
  }
  if (options.precision != Precision::fp32) log(options, LogLevel::info, "the CPU computes in fp32 at every precision");
  options.device = Device::cpu;
  options.precision = Precision::fp32;
  return make_cpu_backend(options, namer);
}

void check_host_memory(const Program& program, std::int64_t limit) {
  if (limit == 0) return;
  const std::int64_t needed = program.arena().bytes + program.workspace_bytes();
  if (needed > limit) failed("an inference needs {} bytes, and the memory limit is {}", needed, limit);
}

}  // namespace

Model::State::State(ModelSource source)
    : file(std::move(source.name)),
      options(std::move(source.options)),
      settings{options.precision,    options.fuse,    options.disabled_rules,
               options.keep_float32, options.kernels, options.workspace_limit},
      onnx(std::move(source.onnx)),
      inputs(describe(onnx.inputs())),
      outputs(describe(onnx.outputs())),
      rewrites(rewrite_options(options, onnx)) {
  if (options.threads < 0) invalid("the number of threads is {}; 0 means one per core", options.threads);
  if (options.memory_limit < 0) invalid("the memory limit is {}; 0 means none", options.memory_limit);
  if (options.workspace_limit < 0) invalid("the workspace limit is {}; it cannot be negative", options.workspace_limit);
  backend = open_backend(
      options, [this](const Origins& origins) { return node_list(onnx, origins); }, std::move(source.kernels));
  device_name = backend->name();
}

Plan Model::State::first_plan(TensorTypes types, const Sampler& sample) {
  Digest key;
  for (const TensorType& type : types)
    key = key.then(to_string(type.element)).then(std::as_bytes(std::span(type.shape)));
  return find_or_compile(key, sample, [&] { return onnx.lower(types); });
}

Plan Model::State::next_plan(const Plan& previous, Tensors tensors, const Tensor& answer) {
  return find_or_compile(
      previous.key.then(answer.bytes()), [&] { return std::vector(tensors.begin(), tensors.end()); },
      [&] { return onnx.resume(*previous.next, answer); });
}

std::vector<ProgramPtr> Model::State::programs() {
  const std::vector<std::shared_ptr<Slot>> slots = [&] {
    const std::scoped_lock lock(slots_mutex_);
    return slots_.items();
  }();
  std::vector<ProgramPtr> list;
  for (const std::shared_ptr<Slot>& slot : slots) {
    const std::scoped_lock lock(slot->mutex);
    if (slot->plan.program) list.push_back(slot->plan.program);
  }
  return list;
}

Plan Model::State::find_or_compile(const Digest& key, const Sampler& sample, const std::function<Stage()>& lower) {
  const std::shared_ptr<Slot> slot = [&] {
    const std::scoped_lock lock(slots_mutex_);
    return slots_.find_or_make(key, [] { return std::make_shared<Slot>(); });
  }();
  const std::scoped_lock lock(slot->mutex);
  if (!slot->plan.program) {
    Stage stage = lower();
    Plan plan{nullptr, stage.next, key};
    for (const Value output : stage.graph->outputs()) plan.results.push_back(output.type());
    with_context([&] { return file; },
                 [&] {
                   plan.program = backend->compile(std::move(stage.graph), sample(), rewrites);
                   if (options.device != Device::cuda) check_host_memory(*plan.program, options.memory_limit);
                 });
    slot->plan = std::move(plan);
  }
  return slot->plan;
}

Model::Model(const std::filesystem::path& file, Options options)
    : state_(std::make_shared<State>(read_model(file, std::move(options)))) {}

Model Model::from_memory(std::span<const std::byte> contents, Options options) {
  return Model(std::make_shared<State>(read_model(contents, std::move(options))));
}

void Model::save_engine(const std::filesystem::path& file) const {
  const Engine engine{state_->onnx.bytes(), state_->settings, state_->backend->archive(state_->programs())};
  with_context([&] { return file.string(); }, [&] { write_engine(file, engine); });
}

const std::vector<TensorInfo>& Model::inputs() const { return state_->inputs; }

const std::vector<TensorInfo>& Model::outputs() const { return state_->outputs; }

std::int64_t Model::node_count() const { return state_->onnx.node_count(); }

const std::string& Model::device_name() const { return state_->device_name; }

Precision Model::precision() const { return state_->options.precision; }

}  // namespace inferfuse
