#include <algorithm>
#include <bit>
#include <random>

#include "graph/support/fail.h"
#include "runtime/api/layer/lowering.h"
#include "runtime/backends/cuda/arena.h"
#include "runtime/backends/cuda/lifetimes.h"
#include "runtime/backends/cuda/tuner.h"

namespace inferfuse {
namespace {

using namespace cuda;

/// Where the buffers other than the caller's tensors lie in a workspace.
ArenaPlan plan_workspace(const Schedule& schedule) {
  Sizes sizes = schedule.sizes;
  for (const auto* edges : {&schedule.inputs, &schedule.outputs}) {
    for (const Operand& edge : *edges) sizes[std::get<BufferId>(edge.memory)] = 0;
  }
  const SizedArena arena = place_buffers(schedule, sizes);
  return {arena.offsets.pin(), arena.bytes.pin(), arena.buffers};
}

/// Tuning on zeros would mislead, since a GPU runs faster on them.
Tensor sample_for(const Layout& layout) {
  Tensor values(DataType::float32, layout.shape);
  const float limit = is_floating(layout.element) ? 1 : 127;
  std::minstd_rand generator;
  std::uniform_real_distribution<float> distribution(-limit, limit);
  for (float& value : values.elements<float>()) value = distribution(generator);
  return values.cast(layout.element);
}

/// The caller's pointer as the start of the operand's buffer. No kernel writes to an input.
std::byte* buffer_at(const void* pointer, const Operand& operand) {
  return static_cast<std::byte*>(const_cast<void*>(pointer)) -
         operand.layout.offset.pin() * size_of(operand.layout.element);
}

void check_address(std::string_view name, const void* pointer, std::int64_t alignment) {
  if (pointer == nullptr) invalid("the layer's {} is null", name);
  if (std::bit_cast<std::uintptr_t>(pointer) % alignment != 0)
    invalid("the layer's {} is at {}, which is not aligned to {} bytes", name, pointer, alignment);
}

void check_address(std::string_view name, const void* pointer, const Layout& layout) {
  check_address(name, pointer, layout.offset > 0 ? layout.offset * size_of(layout.element) : arena_alignment);
}

/// A layer's schedule, and what it asks of a call.
struct LayerPlan {
  LayerPlan(const LayerDescriptor& descriptor, const LayerConstants& constants, const Target& given) {
    const Target target = with_split(given, descriptor.split);
    LoweredLayer lowered = lower_layer(descriptor, constants, target);
    inputs = std::move(lowered.inputs);
    program = std::make_shared<CudaProgram>(std::move(lowered.graph), target, RewriteOptions{});
    program->schedule = make_schedule(*program->graph, lowered.edges, target);
    for (const Task& task : program->schedule.tasks) {
      if (task.runs_on_host()) unsupported("no kernel runs this layer: {}", task.choice.reasons);
    }
    // The kernels can have what the copies leave.
    const std::int64_t for_copies = plan_workspace(program->schedule).bytes;
    if (for_copies > target.workspace_limit) {
      invalid("the layer needs {} bytes of workspace to convert its operands, and the limit is {}", for_copies,
              target.workspace_limit);
    }
    program->target.workspace_limit = (target.workspace_limit - for_copies) / arena_alignment * arena_alignment;
  }

  void check(const LayerPointers& pointers) const {
    const Layout output = pin(program->schedule.outputs[0].layout);
    check_address("output", pointers.output, output);
    if (workspace.bytes > 0) check_address("workspace", pointers.workspace, arena_alignment);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto& [name, member] = inputs[i];
      const Layout layout = pin(program->schedule.inputs[i].layout);
      check_address(name, pointers.*member, layout);
      if (pointers.*member == pointers.output && (member != &LayerPointers::residual || layout != output))
        invalid("the layer's output may not be its {}, unless that is a residual with the same descriptor", name);
    }
  }

  std::vector<LayerInput> inputs;
  std::shared_ptr<CudaProgram> program;
  /// Known once the kernels are chosen.
  ArenaPlan workspace;
};

/// Chooses a plan's kernels, and runs them.
class Runner {
 public:
  virtual ~Runner() = default;

  virtual Target target() const = 0;
  virtual void prepare(CudaProgram& program) = 0;
  virtual void enqueue(const LayerPlan& plan, const LayerPointers& pointers, void* stream) = 0;
};

class HostRunner final : public Runner {
 public:
  explicit HostRunner(const Options& options) : backend_(make_planning_backend(options, {})) {}

  Target target() const override {
    return dynamic_cast<const CudaProgram&>(*backend_->compile(std::make_unique<Graph>(), {}, {})).target;
  }

  void prepare(CudaProgram& program) override {
    std::vector<LoadedKernel> kernels;
    for (Kernel& kernel : program.first_candidates()) kernels.push_back({std::move(kernel)});
    program.adopt(std::move(kernels));
  }

  void enqueue(const LayerPlan& plan, const LayerPointers& pointers, void* /*stream*/) override {
    const Schedule& schedule = plan.program->schedule;
    std::vector<Tensor> inputs;
    for (std::size_t i = 0; i < plan.inputs.size(); ++i) {
      const Operand& input = schedule.inputs[i];
      inputs.push_back(gather_elements(buffer_at(pointers.*plan.inputs[i].pointer, input), pin(input.layout)));
    }
    const Tensor result = backend_->make_executor()->run(plan.program, inputs)[0];
    const Operand& output = schedule.outputs[0];
    copy_elements(result.bytes().data(), Layout::dense(type_of(result)), buffer_at(pointers.output, output),
                  pin(output.layout));
  }

 private:
  std::unique_ptr<Backend> backend_;
};

class GpuRunner final : public Runner {
 public:
  explicit GpuRunner(const Options& options)
      : options_(options),
        gpu_(Gpu::open(options.device_index, options.memory_limit)),
        stream_(gpu_->open_stream()),
        control_(gpu_->allocate(control_bytes)) {
    clear_control(*stream_, control_.get());
  }

  Target target() const override { return with_options(gpu_->target(), options_); }

  void prepare(CudaProgram& program) override {
    std::vector<Tensor> samples;
    for (const Operand& input : program.schedule.inputs) {
      if (options_.tune) samples.push_back(sample_for(pin(input.layout)));
    }
    const DiskCache cache = DiskCache::standard();
    DeviceStore store(gpu_, cache, options_);
    std::map<std::string, std::string> choices;
    program.kernels = choose_kernels(program.schedule, {samples}, {program.target, store, cache, options_, choices});
    // It has no memory of its own: each buffer is moved to the caller's.
    arena_.emplace(program.schedule, control_.get(), *gpu_, *stream_, control_.get());
    launches_.resize(program.kernels.size());
  }

  void enqueue(const LayerPlan& plan, const LayerPointers& pointers, void* stream) override {
    if (stream != borrowed_handle_ || !borrowed_) borrowed_ = gpu_->borrow_stream(stream);
    borrowed_handle_ = stream;
    if (!bound_ || !same(*bound_, pointers)) bind(plan, pointers);
    if (calls_library(launches_) && borrowed_->is_capturing()) {
      borrowed_->capture(launches_);
    } else {
      for (const Launch& launch : launches_) borrowed_->launch(launch);
    }
  }

 private:
  static bool same(const LayerPointers& a, const LayerPointers& b) {
    return std::tie(a.input, a.output, a.weights, a.bias, a.residual, a.workspace) ==
           std::tie(b.input, b.output, b.weights, b.bias, b.residual, b.workspace);
  }

  void bind(const LayerPlan& plan, const LayerPointers& pointers) {
    bound_.reset();
    const Schedule& schedule = plan.program->schedule;
    if (plan.workspace.bytes > 0) {
      check_location("workspace", pointers.workspace);
      for (BufferId buffer = 0; buffer < std::ssize(plan.workspace.offsets); ++buffer)
        arena_->move(buffer, static_cast<std::byte*>(pointers.workspace) + plan.workspace.offsets[buffer]);
    }
    const auto place = [&](std::string_view name, const void* pointer, const Operand& operand) {
      check_location(name, pointer);
      arena_->move(std::get<BufferId>(operand.memory), buffer_at(pointer, operand));
    };
    for (std::size_t i = 0; i < plan.inputs.size(); ++i)
      place(plan.inputs[i].name, pointers.*plan.inputs[i].pointer, schedule.inputs[i]);
    place("output", pointers.output, schedule.outputs[0]);
    for (std::size_t task = 0; task < launches_.size(); ++task)
      launches_[task] = arena_->bind(*plan.program->kernels[task], task);
    bound_ = pointers;
  }

  /// A kernel that followed a bad pointer would end the whole process's use of the GPU. Memory that a graph allocates
  /// is not there yet while it is captured.
  void check_location(std::string_view name, const void* pointer) const {
    if (!borrowed_->is_capturing() && !gpu_->holds(pointer))
      invalid("the layer's {} is at {}, which is no address of its GPU", name, pointer);
  }

  Options options_;
  std::shared_ptr<Gpu> gpu_;
  std::unique_ptr<Stream> stream_;
  DeviceMemory control_;
  std::optional<Arena> arena_;
  std::vector<Launch> launches_;
  /// What `launches_` point to.
  std::optional<LayerPointers> bound_;
  void* borrowed_handle_ = nullptr;
  std::unique_ptr<Stream> borrowed_;
};

std::unique_ptr<Runner> make_runner(const Options& options) {
  if (options.threads < 0 || options.memory_limit < 0 || options.workspace_limit < 0)
    invalid("the number of threads and the limits on memory cannot be negative");
  if (!options.target.empty()) return std::make_unique<HostRunner>(options);
  if (options.device == Device::cpu) unsupported("a layer runs only on a GPU");
  return with_context([&] { return fmt::format("cannot use cuda:{}", options.device_index); },
                      [&] { return std::make_unique<GpuRunner>(options); });
}

}  // namespace

struct Layer::State {
  State(const LayerDescriptor& descriptor, const LayerConstants& constants, const Options& options)
      : runner(make_runner(options)), plan(descriptor, constants, runner->target()) {
    runner->prepare(*plan.program);
    plan.workspace = plan_workspace(plan.program->schedule);
  }

  std::unique_ptr<Runner> runner;
  LayerPlan plan;
};

Layer::Layer(const LayerDescriptor& descriptor, const LayerConstants& constants, const Options& options)
    : state_(std::make_unique<State>(descriptor, constants, options)) {}

Layer::Layer(Layer&& other) noexcept = default;
Layer& Layer::operator=(Layer&& other) noexcept = default;
Layer::~Layer() = default;

std::int64_t Layer::workspace_bytes() const { return state_->plan.workspace.bytes; }

std::vector<KernelInfo> Layer::kernels() const {
  std::vector<KernelInfo> kernels;
  for (const LaunchInfo& launch : state_->plan.program->launches())
    kernels.push_back({launch.operation, launch.implementation});
  return kernels;
}

void Layer::enqueue(const LayerPointers& pointers, void* stream) {
  state_->plan.check(pointers);
  state_->runner->enqueue(state_->plan, pointers, stream);
}

}  // namespace inferfuse
