#include "runtime/backends/cpu/executor.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

#include "graph/support/checkpoint.h"
#include "graph/support/fail.h"
#include "graph/tensors/host_blocks.h"
#include "runtime/backends/cpu/cores.h"
#include "runtime/backends/cpu/schedule.h"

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
  CpuExecutor(std::shared_ptr<Cores> cores, int threads, OriginNamer namer, MemoryBudget budget)
      : crew_(std::make_unique<Crew>(std::move(cores), threads)),
        threads_(threads),
        namer_(std::move(namer)),
        budget_(std::move(budget)),
        blocks_(budget_.is_limited()) {}

  std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override {
    const Schedule& schedule = schedule_of(program);
    Outputs outputs = bind(schedule, inputs);
    infer(schedule);
    return std::move(outputs.tensors);
  }

  std::vector<double> time(const ProgramPtr& program, Tensors inputs, int iterations) override {
    const Schedule& schedule = schedule_of(program);
    const Outputs outputs = bind(schedule, inputs);
    std::vector<double> milliseconds(iterations);
    infer(schedule);
    Stopwatch stopwatch;
    for (double& elapsed : milliseconds) {
      infer(schedule);
      elapsed = stopwatch.lap();
    }
    return milliseconds;
  }

  std::vector<double> time_launches(const ProgramPtr& program, Tensors inputs) override {
    constexpr int rounds = 7;
    const Schedule& schedule = schedule_of(program);
    const Outputs outputs = bind(schedule, inputs);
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
    const Outputs outputs = bind(schedule, inputs);
    launch_all(schedule, [&](std::size_t step) {
      after_launch(step, [&] {
        std::vector<Tensor> results;
        const Memory memory = schedule.steps[step].memory_in(addresses_);
        for (const Operand& place : schedule.steps[step].launch->results)
          results.push_back(gather_elements(place.start(memory), place.layout));
        return results;
      });
    });
  }

  bool run_in_place(const ProgramPtr& program, const InputViews& inputs, const OutputPlaces& places,
                    CallerStream /*stream*/) override {
    const auto is_usable = [](const auto& view) {
      return view.location == Location::host && std::bit_cast<std::uintptr_t>(view.data) % size_of(view.type) == 0;
    };
    const OutputViews& outputs = places.all();
    if (!std::ranges::all_of(inputs, is_usable) || !std::ranges::all_of(outputs, is_usable)) return false;
    const Schedule& schedule = schedule_of(program);
    bind_arena(schedule);
    for (std::size_t i = 0; i < inputs.size(); ++i) bind_input(i, inputs[i].data);
    for (std::size_t i = 0; i < outputs.size(); ++i) bind_output(schedule, i, outputs[i].data);
    infer(schedule);
    return true;
  }

  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override {
    return budget_.charged(bytes, [&] { return Executor::allocate(bytes); });
  }

 private:
  /// They count against the limit until they are the caller's.
  struct Outputs {
    std::vector<MemoryBudget::Charge> charges;
    std::vector<Tensor> tensors;
  };

  static const Schedule& schedule_of(const ProgramPtr& program) { return dynamic_cast<const Schedule&>(*program); }

  /// Gives each of the program's buffers its address. Returns the outputs, which are yet to be filled.
  Outputs bind(const Schedule& schedule, Tensors inputs) {
    if (!std::ranges::equal(inputs, schedule.inputs, {}, type_of))
      failed("the inputs are not those that the plan was made for");
    Outputs outputs;
    for (const Schedule::Output& output : schedule.outputs) {
      const Layout& layout = output.place.layout;
      const TensorType type{layout.element, layout.shape};
      outputs.charges.push_back(budget_.charge(byte_count(type)));
      outputs.tensors.push_back(blocks_.make_tensor(type));
    }
    // Last, so that a run that is refused leaves no large arena behind.
    bind_arena(schedule);
    for (std::size_t i = 0; i < inputs.size(); ++i) bind_input(i, inputs[i].bytes().data());
    for (std::size_t i = 0; i < outputs.tensors.size(); ++i)
      bind_output(schedule, i, outputs.tensors[i].bytes().data());
    return outputs;
  }

  void bind_arena(const Schedule& schedule) {
    const std::int64_t needed = schedule.memory.bytes;
    if (!arena_ || arena_bytes_ < needed) {
      const std::int64_t bytes = arena_ && !budget_.is_limited() ? with_headroom(needed) : needed;
      arena_.reset();
      arena_ = budget_.allocate(bytes);
      arena_bytes_ = bytes;
    }
    addresses_.clear();
    for (const std::int64_t offset : schedule.memory.offsets) addresses_.push_back(arena_.get() + offset);
    outputs_.resize(schedule.outputs.size());
  }

  /// No kernel writes to an input, unless it is a carried tensor.
  void bind_input(std::size_t number, const void* data) {
    addresses_[number] = static_cast<std::byte*>(const_cast<void*>(data));
  }

  void bind_output(const Schedule& schedule, std::size_t number, void* data) {
    outputs_[number] = static_cast<std::byte*>(data);
    if (schedule.outputs[number].owns_buffer) addresses_[schedule.outputs[number].place.buffer] = outputs_[number];
  }

  template <class Observer>
  void launch_all(const Schedule& schedule, const Observer& after_step) {
    // The parent's helpers do not exist in a forked child.
    if (std::exchange(forks_, fork_count()) != fork_count()) crew_ = std::make_unique<Crew>(process_cores(), threads_);
    for (const auto [buffer, original] : schedule.aliases) addresses_[buffer] = addresses_[original];
    const Crew::Shift shift(*crew_);
    for (std::size_t number = 0; number < schedule.steps.size(); ++number) {
      checkpoint();
      const Schedule::Step& step = schedule.steps[number];
      with_context([&] { return namer_(*step.origins); },
                   [&] { step.launch->kernel->run(step.memory_in(addresses_), *crew_); });
      after_step(number);
    }
  }

  void infer(const Schedule& schedule) {
    launch_all(schedule, [](std::size_t) {});
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const auto& [place, owns_buffer] = schedule.outputs[i];
      const std::int64_t bytes = element_count(place.layout.shape) * size_of(place.layout.element);
      // A carried tensor that was changed in place is already there.
      if (!owns_buffer && bytes > 0 && place.bytes(addresses_) != outputs_[i])
        std::copy_n(place.bytes(addresses_), bytes, outputs_[i]);
    }
  }

  std::unique_ptr<Crew> crew_;
  int threads_;
  int forks_ = 0;
  OriginNamer namer_;
  MemoryBudget budget_;
  HostBlocks blocks_;
  std::shared_ptr<std::byte> arena_;
  std::int64_t arena_bytes_ = 0;
  std::vector<std::byte*> addresses_;
  std::vector<std::byte*> outputs_;
};

}  // namespace

std::unique_ptr<Executor> make_executor(std::shared_ptr<Cores> cores, int threads, OriginNamer namer,
                                        MemoryBudget budget) {
  return std::make_unique<CpuExecutor>(std::move(cores), threads, std::move(namer), std::move(budget));
}

}  // namespace inferfuse::cpu
