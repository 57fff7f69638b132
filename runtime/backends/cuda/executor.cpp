#include <chrono>
#include <utility>

#include "graph/support/fail.h"
#include "runtime/backends/cuda/address_check.h"
#include "runtime/backends/cuda/bound_program.h"
#include "runtime/backends/cuda/compare.h"
#include "runtime/backends/cuda/flags.h"
#include "runtime/backends/cuda/mailbox.h"
#include "runtime/plans/recent.h"

namespace inferfuse::cuda {
namespace {

/// How long the host waits for `work`.
double median_milliseconds(const std::function<void()>& work) {
  std::array<double, 15> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

class CudaExecutor final : public GpuExecutor {
 public:
  CudaExecutor(std::shared_ptr<Gpu> gpu, bool spare_memory)
      : gpu_(std::move(gpu)),
        spare_memory_(spare_memory),
        stream_(gpu_->open_stream()),
        control_(gpu_->allocate(control_bytes)),
        flags_(*gpu_),
        mailbox_(*gpu_),
        check_address_(*gpu_),
        marker_(gpu_->make_marker()) {
    clear_control(*stream_, control_.get());
  }
  CudaExecutor(const CudaExecutor&) = delete;
  CudaExecutor& operator=(const CudaExecutor&) = delete;

  ~CudaExecutor() override {
    try {
      settle();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a GPU that has failed runs nothing any more.
    }
  }

  std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override {
    BoundProgram& bound = bind(program);
    bound.arena().begin_run(inputs);
    finish([&] { bound.enqueue(); });
    return bound.arena().read_outputs();
  }

  std::vector<double> time(const ProgramPtr& program, Tensors inputs, int iterations) override {
    BoundProgram& bound = bind(program);
    const auto enqueue = [&](int /*iteration*/) { bound.enqueue(); };
    bound.arena().begin_run(inputs);
    // An idle GPU takes a moment to raise its clocks.
    const auto warm = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
    while (std::chrono::steady_clock::now() < warm) stream_->time(4, enqueue);
    // The first run is enqueued on an idle stream, so its time includes the launch.
    std::vector<double> times = stream_->time(iterations + 1, enqueue);
    times.erase(times.begin());
    flags_.take();
    return times;
  }

  std::vector<double> time_launches(const ProgramPtr& program, Tensors inputs) override {
    time(program, inputs, 1);
    const auto sized = SizedProgram::of(program);
    const std::size_t count = sized->program->kernels.size();
    // The clocks drift with the load, so each prefix is only ever compared with the previous one, in turns.
    std::vector<double> added;
    auto shorter = make_bound(*sized, 0);
    while (added.size() < count) {
      auto longer = make_bound(*sized, added.size() + 1);
      added.push_back(median_difference(*stream_, 15, [&] { longer->enqueue(); }, [&] { shorter->enqueue(); }));
      shorter = std::move(longer);
    }
    flags_.take();
    return added;
  }

  CopyTimes time_copies(const ProgramPtr& program, Tensors inputs) override {
    run(program, inputs);
    const Arena& arena = bind(program).arena();
    return {median_milliseconds([&] { arena.begin_run(inputs); }), median_milliseconds([&] { arena.read_outputs(); })};
  }

  void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) override {
    const Arena& arena = bind(program).arena();
    const CudaProgram& own = *SizedProgram::of(program)->program;
    arena.begin_run(inputs);
    for (std::size_t i = 0; i < own.kernels.size(); ++i) {
      const Task& task = own.schedule.tasks[i];
      if (const std::optional<LoadedKernel>& kernel = own.kernels[i]) {
        const Recording recording = stream_->record(std::array{arena.bind(*kernel, i)});
        // Timing it waits for its end.
        stream_->time(1, [&](int /*iteration*/) { stream_->replay(recording); });
      } else {
        arena.run_on_host(task);
      }
      after_launch(i, [&] {
        std::vector<Tensor> results;
        results.reserve(task.outputs.size());
        for (const Operand& output : task.outputs) results.push_back(arena.read(output));
        return results;
      });
    }
    flags_.take();
  }

  bool run_in_place(const ProgramPtr& program, const InputViews& inputs, const OutputPlaces& outputs,
                    CallerStream caller) override {
    const auto sized = SizedProgram::of(program);
    const ChosenKernels& kernels = sized->program->kernels;
    if (!std::ranges::all_of(kernels, &std::optional<LoadedKernel>::has_value) ||
        !sized->program->takes_types_of(inputs))
      return false;
    Stream& stream = stream_for(caller);
    if (stream.is_capturing()) {
      if (bytes_for(*sized) > capacity_) refuse_capture();
      bind_for_capture(*sized).capture(inputs, outputs.all(), stream);
      return true;
    }

    check_address_(inputs);
    check_address_(caller ? outputs.known : outputs.all());
    BoundProgram& bound = find_bound(*sized, BoundProgram::bytes_for(*sized, inputs));
    if (caller) {
      const std::uint64_t id = stream.id();
      if (busy_stream_ && busy_stream_ != id) stream.follow(marker_);
      bound.begin(inputs, outputs.known, stream);
      if (outputs.complete) complete_during_run(outputs, stream);
      bound.end(outputs.known, stream);
      stream.mark(marker_);
      busy_stream_ = id;
      bound.anticipate();
    } else {
      settle();
      finish([&] {
        const OutputViews diverted = mailbox_.divert(outputs.known);
        bound.begin(inputs, diverted, stream);
        bound.end(diverted, stream);
        bound.anticipate();
      });
      mailbox_.deliver();
    }
    return true;
  }

  void check_not_capturing(CallerStream caller) override {
    if (stream_for(caller).is_capturing()) refuse_capture();
  }

  Tensor fetch(const TensorView<const void>& view, CallerStream caller) override {
    Tensor tensor = stream_->host_tensor(view.type, element_count(view.shape)).reshaped(view.shape);
    copy_now(tensor.bytes().data(), view.data, view, caller);
    return tensor;
  }

  void deliver(const TensorView<const void>& from, const TensorView<void>& to, CallerStream caller) override {
    copy_now(to.data, from.data, to, caller);
  }

  void wait_for(CallerStream caller) override {
    check_not_capturing(caller);
    if (caller) stream_for(caller).synchronise();
  }

  void wait() override {
    // Either wait reports a GPU that a caller's graph has made fail.
    if (!busy_stream_) stream_->synchronise();
    settle();
    alarm_ = (std::exchange(unreported_, {}) | flags_.take()).judge();
  }

  Location location() const override { return Location::device; }

  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override {
    DeviceMemory memory = gpu_->allocate(bytes);
    check_address_.trust(memory);
    stream_->clear(memory.get(), bytes);
    stream_->synchronise();
    return memory;
  }

  void copy(std::span<const MemoryCopy> copies) override {
    for (const auto& [to, from, bytes] : copies) stream_->copy(to, from, bytes);
    stream_->synchronise();
  }

  bool alarm() const override { return alarm_; }
  bool has_pending_alarm() const override { return unreported_.alarm != 0 || flags_.has_alarm(); }
  bool is_capturing(CallerStream caller) override { return stream_for(caller).is_capturing(); }

 private:
  static std::int64_t bytes_for(const SizedProgram& sized) {
    return Arena::bytes_for(sized.program->schedule, sized.sizes);
  }

  [[noreturn]] static void refuse_capture() {
    invalid(
        "a capture needs a context that was warmed up with these shapes, and a model that runs in one stage and wholly "
        "on the GPU");
  }

  /// If the outputs cannot be had, it waits for the work that has begun, whose inputs the caller may then free.
  void complete_during_run(const OutputPlaces& outputs, Stream& stream) {
    try {
      check_address_(outputs.all());
    } catch (...) {
      stream.synchronise();
      flags_.take();
      throw;
    }
  }

  template <class Data>
  void copy_now(void* to, const void* from, const TensorView<Data>& view, CallerStream caller) {
    Stream& stream = stream_for(caller);
    if (stream.is_capturing()) refuse_capture();
    check_address_(view);
    stream.copy(to, from, element_count(view.shape) * size_of(view.type));
    stream.synchronise();
  }

  Stream& stream_for(CallerStream caller) {
    if (!caller) return *stream_;
    if (caller != borrowed_handle_) borrowed_ = gpu_->borrow_stream(*caller);
    borrowed_handle_ = caller;
    return *borrowed_;
  }

  /// Has `enqueue` put a run on the executor's own stream, waits for it, and judges the flags of that run alone.
  template <class Enqueue>
  void finish(const Enqueue& enqueue) {
    flags_.take();
    enqueue();
    stream_->synchronise();
    alarm_ = flags_.take().judge();
  }

  /// Waits for the work on callers' streams.
  void settle() {
    if (!busy_stream_) return;
    gpu_->await(marker_);
    busy_stream_.reset();
    unreported_ = unreported_ | flags_.take();
  }

  std::shared_ptr<BoundProgram> make_bound(const SizedProgram& sized, std::optional<std::size_t> count = {}) const {
    return std::make_shared<BoundProgram>(sized, count.value_or(sized.program->kernels.size()),
                                          Workplace{*gpu_, *stream_, memory_, control_, flags_.address()});
  }

  void grow(std::int64_t bytes) {
    settle();
    // A tuned program may call libraries, whose recordings keep their addresses.
    bound_.erase_if([](const auto& program) { return program->target.is_tuned; });
    for (const std::shared_ptr<BoundProgram>& bound : bound_.items()) bound->vacate();
    memory_.reset();
    capacity_ = 0;
    memory_ = gpu_->allocate(bytes);
    capacity_ = bytes;
  }

  /// So that no later request in the bucket waits for a graph.
  void prepare_alternative(SizedProgram sized) {
    sized.program = sized.alternative;
    bound_.find_or_make(sized.program, [&] {
      const auto bound = make_bound(sized);
      bound->record_graphs();
      return bound;
    });
  }

  BoundProgram& find_bound(const SizedProgram& sized, std::int64_t needed) {
    if (needed > capacity_) {
      const bool may_grow_again = !sized.program->schedule.arena.bytes.is_constant();
      grow(may_grow_again && !spare_memory_ ? with_headroom(needed) : needed);
    }
    BoundProgram& bound = *bound_.find_or_make(sized.program, [&] {
      // The program that makes room for this one may still be running.
      settle();
      if (sized.alternative) prepare_alternative(sized);
      return make_bound(sized);
    });
    bound.resize(sized.sizes, memory_);
    return bound;
  }

  /// It evicts no other program, since a capture forbids freeing memory.
  BoundProgram& bind_for_capture(const SizedProgram& sized) {
    std::shared_ptr<BoundProgram>& bound = captured_[{sized.program, memory_.get()}];
    if (!bound) bound = make_bound(sized);
    bound->resize(sized.sizes, memory_);
    return *bound;
  }

  /// For work in the arena alone, on the executor's own stream.
  BoundProgram& bind(const ProgramPtr& program) {
    settle();
    const auto sized = SizedProgram::of(program);
    BoundProgram& bound = find_bound(*sized, bytes_for(*sized));
    bound.leave_callers_memory();
    return bound;
  }

  std::shared_ptr<Gpu> gpu_;
  bool spare_memory_;
  /// Between calls it runs no kernel.
  std::unique_ptr<Stream> stream_;
  DeviceMemory control_;
  HostFlags flags_;
  Mailbox mailbox_;
  AddressCheck check_address_;
  /// What settled work has raised, until wait().
  Flags unreported_;
  bool alarm_ = false;
  DeviceMemory memory_;
  std::int64_t capacity_ = 0;
  Recent<std::shared_ptr<const CudaProgram>, std::shared_ptr<BoundProgram>> bound_{64};
  /// Callers' graphs point into their code, weights and memory.
  std::map<std::pair<ProgramPtr, const std::byte*>, std::shared_ptr<BoundProgram>> captured_;

  CallerStream borrowed_handle_;
  std::unique_ptr<Stream> borrowed_;
  /// The caller's stream that may still be using the arena, and the end of that work.
  std::optional<std::uint64_t> busy_stream_;
  Marker marker_;
};

}  // namespace

std::unique_ptr<GpuExecutor> make_cuda_executor(std::shared_ptr<Gpu> gpu, bool spare_memory) {
  return std::make_unique<CudaExecutor>(std::move(gpu), spare_memory);
}

}  // namespace inferfuse::cuda
