#include <algorithm>
#include <random>

#include "graph/support/fail.h"
#include "graph/support/text.h"
#include "runtime/api/model_state.h"
#include "runtime/plans/rewrite_options.h"

namespace inferfuse {
namespace {

std::vector<TensorInfo> infos_of(const std::vector<DeclaredTensor>& tensors) {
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
std::unique_ptr<Backend> open_backend(Options& options, const OriginNamer& namer, std::optional<KernelArchive> engine,
                                      const MemoryBudget& budget) {
  if (!options.target.empty()) return make_planning_backend(options, namer, budget);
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
  return make_cpu_backend(options, namer, budget);
}

decltype(Options::progress) one_call_at_a_time(decltype(Options::progress) report) {
  if (!report) return {};
  return [report = std::move(report), mutex = std::make_shared<std::mutex>()](auto... arguments) {
    const std::scoped_lock lock(*mutex);
    report(arguments...);
  };
}

/// The items of a list in a message are indented. Any other line break comes from a name.
std::string as_log_entry(std::string_view message) {
  constexpr std::string_view item = "\n  ";
  std::string entry;
  for (std::size_t end = message.find(item); end != std::string_view::npos; end = message.find(item)) {
    entry.append(single_line(message.substr(0, end))).append(item);
    message.remove_prefix(end + item.size());
  }
  return entry + single_line(message);
}

Options with_guarded_callbacks(Options options) {
  options.progress = one_call_at_a_time(std::move(options.progress));
  if (options.log) {
    options.log = [sink = std::move(options.log)](LogLevel level, std::string_view message) {
      const SafePoint safe;
      sink(level, as_log_entry(message));
    };
  }
  return options;
}

std::uint64_t any_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

}  // namespace

Model::State::State(ModelSource source)
    : file(std::move(source.name)),
      files(std::move(source.files)),
      is_engine(source.kernels.has_value()),
      options(std::move(source.options)),
      settings{options.precision.value_or(Precision::fp32),
               options.fuse,
               options.disabled_rules,
               options.keep_fp32,
               options.kernels,
               options.workspace_limit},
      onnx(std::move(source.onnx)),
      inputs(infos_of(onnx.inputs())),
      optional_inputs(infos_of(onnx.optional_inputs())),
      outputs(infos_of(onnx.outputs())),
      built_shapes(std::move(source.built_shapes)),
      rewrites(rewrite_options(options, onnx)) {
  if (options.threads < 0) invalid("the number of threads is {}; 0 means one per core", options.threads);
  if (options.memory_limit < 0) invalid("the memory limit is {}; 0 means none", options.memory_limit);
  if (options.workspace_limit < 0) invalid("the workspace limit is {}; it cannot be negative", options.workspace_limit);
  options.precision = settings.precision;
  if (!options.seed) options.seed = any_seed();
  if (source.kernels) built_for_ = source.kernels->plans;
  has_tuned_buckets_ = built_for_.contains(KernelArchive::tuned_buckets);
  if (options.memory_limit > 0) host_memory = {options.memory_limit, [this] { plans_.forget_buckets(); }};
  backend = open_backend(
      options, [this](const Origins& origins) { return node_list(onnx, origins); }, std::move(source.kernels),
      host_memory);
  // A GPU counts its own memory.
  if (options.device == Device::cuda && options.target.empty()) host_memory = {};
  device_name = backend->name();
}

ForkHold Model::State::begin_work() const {
  const bool is_on_cpu = options.device == Device::cpu && options.target.empty();
  if (!is_on_cpu && fork_count() != forks_at_load_) {
    throw Error(ErrorKind::device_lost,
                "a model that was loaded for a GPU cannot be used after a fork; fork before loading it, or start "
                "workers afresh, as Python's 'spawn' does");
  }
  // So a fork need not wait for such a model.
  return ForkHold(is_on_cpu);
}

Model::Model(const std::filesystem::path& file, Options options) {
  const ForkHold hold;
  state_ = std::make_shared<State>(read_model(file, with_guarded_callbacks(std::move(options))));
}

Model Model::from_memory(std::span<const std::byte> contents, Options options) {
  const ForkHold hold;
  return Model(std::make_shared<State>(read_model(contents, with_guarded_callbacks(std::move(options)))));
}

Model ModelSource::open() && {
  const ForkHold hold;
  options = with_guarded_callbacks(std::move(options));
  return Model(std::make_shared<Model::State>(std::move(*this)));
}

void Model::save_engine(const std::filesystem::path& file) const {
  const ForkHold hold = state_->begin_work();
  // An engine holds all of the engine that it came from.
  for (const std::filesystem::path& source : state_->is_engine ? std::vector<std::filesystem::path>() : files()) {
    if (std::error_code ignored; equivalent(file, source, ignored))
      invalid("writing {} would replace the model's own file {}", file.string(), source.string());
  }
  const Engine engine{state_->onnx.bytes(), state_->settings, state_->archive(), state_->example_shapes()};
  with_context([&] { return file.string(); }, [&] { write_engine(file, engine); });
}

const std::vector<TensorInfo>& Model::inputs() const { return state_->inputs; }

const std::vector<TensorInfo>& Model::optional_inputs() const { return state_->optional_inputs; }

const std::vector<TensorInfo>& Model::outputs() const { return state_->outputs; }

const std::vector<Shape>& Model::built_shapes() const { return state_->built_shapes; }

const Metadata& Model::metadata() const { return state_->onnx.metadata(); }

const std::vector<std::filesystem::path>& Model::files() const { return state_->files; }

std::int64_t Model::node_count() const { return state_->onnx.node_count(); }

const std::string& Model::device_name() const { return state_->device_name; }

Precision Model::precision() const { return state_->options.precision.value_or(Precision::fp32); }

}  // namespace inferfuse
