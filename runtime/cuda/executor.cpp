#include <chrono>
#include <variant>

#include "runtime/cuda/arena.h"
#include "runtime/cuda/compare.h"
#include "runtime/cuda/program.h"
#include "runtime/recent.h"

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

/// A program's launches on one arena: CUDA graphs, with any host tasks between them.
class BoundProgram {
 public:
  /// Takes the first `count` tasks.
  BoundProgram(const CudaProgram& program, std::size_t count, std::byte* memory, Gpu& gpu, Stream& stream)
      : arena_(program.schedule, memory, gpu, stream), stream_(stream) {
    std::vector<Launch> launches;
    const auto end_segment = [&] {
      if (!launches.empty()) segments_.emplace_back(stream.record(launches));
      launches.clear();
    };
    for (std::size_t i = 0; i < count; ++i) {
      if (const std::optional<LoadedKernel>& kernel = program.kernels[i]) {
        launches.push_back(arena_.bind(*kernel, i));
      } else {
        end_segment();
        segments_.emplace_back(&program.schedule.tasks[i]);
      }
    }
    end_segment();
  }

  const Arena& arena() const { return arena_; }

  void enqueue() const {
    for (const auto& segment : segments_) {
      if (const auto* recording = std::get_if<Recording>(&segment)) {
        stream_.replay(*recording);
      } else {
        arena_.run_on_host(*std::get<const Task*>(segment));
      }
    }
  }

 private:
  Arena arena_;
  Stream& stream_;
  std::vector<std::variant<Recording, const Task*>> segments_;
};

class CudaExecutor final : public Executor {
 public:
  explicit CudaExecutor(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)), stream_(gpu_->open_stream()) {}

  std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override {
    const BoundProgram& bound = bind(program);
    bound.arena().begin_run(inputs);
    bound.enqueue();
    return bound.arena().end_run();
  }

  std::vector<double> time(const ProgramPtr& program, Tensors inputs, int iterations) override {
    const BoundProgram& bound = bind(program);
    const auto enqueue = [&](int /*iteration*/) { bound.enqueue(); };
    bound.arena().begin_run(inputs);
    // An idle GPU takes a moment to raise its clocks.
    const auto warm = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
    while (std::chrono::steady_clock::now() < warm) stream_->time(4, enqueue);
    // The first run is enqueued on an idle stream, so its time includes the launch.
    std::vector<double> times = stream_->time(iterations + 1, enqueue);
    times.erase(times.begin());
    return times;
  }

  std::vector<double> time_launches(const ProgramPtr& program, Tensors inputs) override {
    time(program, inputs, 1);
    const auto& own = dynamic_cast<const CudaProgram&>(*program);
    const std::size_t count = own.kernels.size();
    // The clocks drift with the load, so each prefix is only ever compared with the previous one, in turns.
    std::vector<double> added;
    auto shorter = std::make_unique<BoundProgram>(own, 0, memory_.get(), *gpu_, *stream_);
    while (added.size() < count) {
      auto longer = std::make_unique<BoundProgram>(own, added.size() + 1, memory_.get(), *gpu_, *stream_);
      added.push_back(median_difference(*stream_, 15, [&] { longer->enqueue(); }, [&] { shorter->enqueue(); }));
      shorter = std::move(longer);
    }
    return added;
  }

  CopyTimes time_copies(const ProgramPtr& program, Tensors inputs) override {
    run(program, inputs);
    const Arena& arena = bind(program).arena();
    return {median_milliseconds([&] { arena.begin_run(inputs); }), median_milliseconds([&] { arena.end_run(); })};
  }

  void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) override {
    const Arena& arena = bind(program).arena();
    const auto& own = dynamic_cast<const CudaProgram&>(*program);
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
  }

 private:
  const BoundProgram& bind(const ProgramPtr& program) {
    const auto& own = dynamic_cast<const CudaProgram&>(*program);
    if (const std::int64_t needed = Arena::bytes_for(own.schedule); needed > capacity_) {
      // Recordings hold addresses.
      bound_.clear();
      memory_.reset();
      capacity_ = 0;
      memory_ = gpu_->allocate(needed);
      capacity_ = needed;
    }
    return bound_.find_or_make(program,
                               [&] { return BoundProgram(own, own.kernels.size(), memory_.get(), *gpu_, *stream_); });
  }

  std::shared_ptr<Gpu> gpu_;
  std::unique_ptr<Stream> stream_;
  DeviceMemory memory_;
  std::int64_t capacity_ = 0;
  Recent<ProgramPtr, BoundProgram> bound_{16};
};

}  // namespace

std::unique_ptr<Executor> make_cuda_executor(std::shared_ptr<Gpu> gpu) {
  return std::make_unique<CudaExecutor>(std::move(gpu));
}

}  // namespace inferfuse::cuda
