#include "runtime/cpu/executor.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "graph/fail.h"
#include "runtime/cpu/schedule.h"

namespace inferfuse::cpu {
namespace {

class Stopwatch {
 public:
  /// The milliseconds since the last lap, or since the start.
  double lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double, std::milli>(now - std::exchange(start_, now)).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(std::shared_ptr<Cores> cores, int threads, OriginNamer namer)
      : crew_(std::move(cores), threads), namer_(std::move(namer)) {}

  std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override {
    const Schedule& schedule = schedule_of(program);
    std::vector<Tensor> outputs = bind(schedule, inputs);
    infer(schedule, outputs);
    return outputs;
  }

  std::vector<double> time(const ProgramPtr& program, Tensors inputs, int iterations) override {
    const Schedule& schedule = schedule_of(program);
    std::vector<Tensor> outputs = bind(schedule, inputs);
    std::vector<double> milliseconds(iterations);
    infer(schedule, outputs);
    Stopwatch stopwatch;
    for (double& elapsed : milliseconds) {
      infer(schedule, outputs);
      elapsed = stopwatch.lap();
    }
    return milliseconds;
  }

  std::vector<double> time_launches(const ProgramPtr& program, Tensors inputs) override {
    constexpr int rounds = 7;
    const Schedule& schedule = schedule_of(program);
    const std::vector<Tensor> outputs = bind(schedule, inputs);
    std::vector<std::array<double, rounds>> samples(schedule.steps.size());
    for (int round = 0; round < rounds; ++round) {
      Stopwatch stopwatch;
      launch_all(schedule, [&](std::size_t step) { samples[step].at(round) = stopwatch.lap(); });
    }
    std::vector<double> milliseconds;
    for (std::array<double, rounds>& times : samples) {
      std::ranges::sort(times);
      milliseconds.push_back(times[rounds / 2]);
    }
    return milliseconds;
  }

  void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) override {
    const Schedule& schedule = schedule_of(program);
    const std::vector<Tensor> outputs = bind(schedule, inputs);
    launch_all(schedule, [&](std::size_t step) {
      after_launch(step, [&] {
        std::vector<Tensor> results;
        for (const Operand& place : schedule.steps[step].results)
          results.push_back(gather_elements(place.start(addresses_), place.layout));
        return results;
      });
    });
  }

 private:
  static const Schedule& schedule_of(const ProgramPtr& program) { return dynamic_cast<const Schedule&>(*program); }

  /// Gives each of the program's buffers its address. Returns the outputs, which are yet to be filled.
  std::vector<Tensor> bind(const Schedule& schedule, Tensors inputs) {
    if (!std::ranges::equal(inputs, schedule.graph->inputs(), {}, type_of, &Value::type))
      failed("the inputs are not those that the plan was made for");
    if (!arena_ || arena_bytes_ < schedule.memory.bytes) {
      arena_.reset();
      arena_ = allocate_aligned(schedule.memory.bytes);
      arena_bytes_ = schedule.memory.bytes;
    }
    addresses_.clear();
    // No kernel writes to an input.
    for (const Tensor& input : inputs) addresses_.push_back(const_cast<std::byte*>(input.bytes().data()));
    for (const std::int64_t offset : std::span(schedule.memory.offsets).subspan(inputs.size()))
      addresses_.push_back(arena_.get() + offset);

    std::vector<Tensor> outputs;
    for (const auto& [place, owns_buffer] : schedule.outputs) {
      const TensorType type{place.layout.element, place.layout.shape};
      Tensor& output = outputs.emplace_back(type.element, type.shape, allocate_aligned(byte_count(type)));
      if (owns_buffer) addresses_[place.buffer] = output.bytes().data();
    }
    return outputs;
  }

  template <class Observer>
  void launch_all(const Schedule& schedule, const Observer& after_step) {
    const Crew::Shift shift(crew_);
    for (std::size_t step = 0; step < schedule.steps.size(); ++step) {
      const Launch& launch = schedule.steps[step];
      with_context([&] { return namer_(launch.info.origins); }, [&] { launch.kernel->run(addresses_, crew_); });
      after_step(step);
    }
  }

  void infer(const Schedule& schedule, std::vector<Tensor>& outputs) {
    launch_all(schedule, [](std::size_t) {});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::span<std::byte> bytes = outputs[i].bytes();
      if (!schedule.outputs[i].owns_buffer && !bytes.empty())
        std::copy_n(schedule.outputs[i].place.bytes(addresses_), bytes.size(), bytes.begin());
    }
  }

  Crew crew_;
  OriginNamer namer_;
  std::shared_ptr<std::byte> arena_;
  std::int64_t arena_bytes_ = 0;
  std::vector<std::byte*> addresses_;
};

}  // namespace

std::unique_ptr<Executor> make_executor(std::shared_ptr<Cores> cores, int threads, OriginNamer namer) {
  return std::make_unique<CpuExecutor>(std::move(cores), threads, std::move(namer));
}

}  // namespace inferfuse::cpu
