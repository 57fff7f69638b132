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
std::unique_ptr<Backend> open_backend(Options& options, const OriginNamer& namer) {
  if (!options.target.empty()) return make_planning_backend(options, namer);
  if (options.device != Device::cpu) {
    try {
      auto backend = make_cuda_backend(options, namer);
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

}  // namespace

Model::State::State(const std::filesystem::path& path, Options chosen)
    : file(path.string()),
      options(std::move(chosen)),
      onnx(path),
      inputs(describe(onnx.inputs())),
      outputs(describe(onnx.outputs())),
      rewrites(rewrite_options(options, onnx)) {
  backend = open_backend(options, [this](const Origins& origins) { return node_list(onnx, origins); });
  device_name = backend->name();
}

Plan Model::State::first_plan(Tensors tensors) {
  const std::vector<TensorType> types = types_of(tensors);
  Digest key;
  for (const TensorType& type : types) key = key.then(to_string(type));
  return find_or_compile(key, tensors, [&] { return onnx.lower(types); });
}

Plan Model::State::next_plan(const Plan& previous, Tensors tensors, const Tensor& answer) {
  return find_or_compile(previous.key.then(answer.bytes()), tensors,
                         [&] { return onnx.resume(*previous.next, answer); });
}

Plan Model::State::find_or_compile(const Digest& key, Tensors samples, const std::function<Stage()>& lower) {
  const std::shared_ptr<Slot> slot = [&] {
    const std::scoped_lock lock(slots_mutex_);
    return slots_.find_or_make(key, [] { return std::make_shared<Slot>(); });
  }();
  const std::scoped_lock lock(slot->mutex);
  if (!slot->plan.program) {
    Stage stage = lower();
    const ProgramPtr program =
        with_context([&] { return file; }, [&] { return backend->compile(std::move(stage.graph), samples, rewrites); });
    slot->plan = {program, stage.next, key};
  }
  return slot->plan;
}

Model::Model(const std::filesystem::path& file, Options options)
    : state_(std::make_shared<State>(file, std::move(options))) {}

const std::vector<TensorInfo>& Model::inputs() const { return state_->inputs; }

const std::vector<TensorInfo>& Model::outputs() const { return state_->outputs; }

std::int64_t Model::node_count() const { return state_->onnx.node_count(); }

const std::string& Model::device_name() const { return state_->device_name; }

Precision Model::precision() const { return state_->options.precision; }

}  // namespace inferfuse
