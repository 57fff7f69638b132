// The host plays a GPU's plan over an arena of its own: each launch by its reference evaluation, with every operand in
// the place, the layout and the type that the GPU would give it. It overflows and watches where the GPU would.

#include <algorithm>
#include <utility>

#include "graph/numerics/magnitude.h"
#include "graph/operators/product.h"
#include "graph/support/fail.h"
#include "runtime/backends/cuda/program.h"

namespace inferfuse::cuda {
namespace {

const Schedule& schedule_of(const ProgramPtr& program) { return SizedProgram::of(program)->program->schedule; }

class HostArena {
 public:
  HostArena(const SizedProgram& sized, Tensors inputs, bool& alarm)
      : sizes_(sized.sizes),
        plan_(sized.arena()),
        narrows_(sized.program->target.narrow == DataType::float16),
        alarm_(alarm),
        memory_(plan_.bytes) {
    for (std::size_t i = 0; i < inputs.size(); ++i) write(sized.program->schedule.inputs[i], inputs[i]);
  }

  std::vector<Tensor> read(const std::vector<Operand>& operands) {
    std::vector<Tensor> tensors;
    for (const Operand& operand : operands) {
      const Constant* constant = operand.constant();
      tensors.push_back(constant != nullptr ? gather_elements(constant->value().bytes().data(), sizes_(operand.layout))
                                            : gather_elements(start_of(operand), sizes_(operand.layout)));
    }
    return tensors;
  }

  void run(Task task) {
    if (task.body->has_free_sizes()) task.body = task.body->with_sizes(std::cref(sizes_));
    const Graph& body = *task.body;
    const std::vector<Tensor> inputs = read(task.inputs);
    std::map<Value, Tensor> tensors;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      tensors[body.inputs()[i]] = inputs[i].cast(body.inputs()[i].element());
    const Values on_chip = narrows_ ? rounded_on_chip(task) : Values{};
    for (const Node& node : body.nodes()) {
      if (const Constant* constant = node.output().constant()) tensors[node.output()] = constant->value();
      if (!node.op()) continue;
      std::vector<Tensor> operands;
      for (const Value input : node.inputs()) {
        operands.push_back(tensors.at(input));
        if (!is_product(node) || std::ranges::count(on_chip, input) == 0) continue;
        if (watch(task.watch, operands.back()))
          operands.back() = operands.back().cast(DataType::float16).cast(DataType::float32);
      }
      const std::vector<Tensor> results = node.op()->evaluate(operands);
      for (const Value output : node.outputs()) tensors[output] = results[output.index];
    }
    for (std::size_t i = 0; i < task.outputs.size(); ++i) {
      const Tensor& result = tensors.at(body.outputs()[i]);
      if (task.watch != Watch::nothing && task.outputs[i].layout.element == DataType::float16)
        watch(task.watch, result);
      write(task.outputs[i], result);
    }
  }

 private:
  /// Does to values on their way to float16 what device/watch.cuh does. Returns whether any overflows.
  bool watch(Watch how, const Tensor& values) {
    constexpr float first_to_overflow = 65520;
    const Magnitude magnitude = Magnitude::of(values);
    const bool overflows = magnitude.largest >= first_to_overflow;
    const bool is_own = magnitude.has_infinity || (magnitude.has_nan && how == Watch::infinity_or_nan);
    if (how != Watch::nothing) alarm_ |= overflows || is_own;
    return overflows;
  }

  std::byte* start_of(const Operand& operand) {
    return memory_.data() + plan_.offsets[std::get<BufferId>(operand.memory)];
  }

  void write(const Operand& operand, const Tensor& tensor) {
    const Tensor stored = tensor.cast(operand.layout.element);
    copy_elements(stored.bytes().data(), Layout::dense(type_of(stored)), start_of(operand), sizes_(operand.layout));
  }

  SizeValues sizes_;
  ArenaPlan plan_;
  bool narrows_;
  bool& alarm_;
  std::vector<std::byte> memory_;
};

class HostExecutor final : public GpuExecutor {
 public:
  explicit HostExecutor(MemoryBudget budget) : budget_(std::move(budget)) {}

  std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override {
    enqueued_ = alarm_ = false;
    return play(*SizedProgram::of(program), inputs, alarm_);
  }

  /// As on a GPU, the alarm of enqueued work is pending until the next wait().
  bool run_in_place(const ProgramPtr& program, const InputViews& inputs, const OutputPlaces& outputs,
                    CallerStream stream) override {
    if (!stream || std::ranges::any_of(schedule_of(program).tasks, &Task::runs_on_host) ||
        !SizedProgram::of(program)->program->takes_types_of(inputs))
      return false;
    std::vector<Tensor> tensors;
    for (const TensorView<const void>& input : inputs) tensors.push_back(fetch(input, stream));
    tensors = play(*SizedProgram::of(program), tensors, enqueued_);
    for (std::size_t i = 0; i < tensors.size(); ++i) deliver(view_of(tensors[i]), outputs.all()[i], stream);
    return true;
  }

  void wait() override { alarm_ = std::exchange(enqueued_, false); }
  bool alarm() const override { return alarm_; }
  bool has_pending_alarm() const override { return enqueued_; }

  void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) override {
    const Schedule& schedule = schedule_of(program);
    HostArena arena(*SizedProgram::of(program), inputs, alarm_);
    for (std::size_t i = 0; i < schedule.tasks.size(); ++i) {
      arena.run(schedule.tasks[i]);
      after_launch(i, [&] { return arena.read(schedule.tasks[i].outputs); });
    }
  }

  std::vector<double> time(const ProgramPtr&, Tensors, int) override { refuse_timing(); }
  std::vector<double> time_launches(const ProgramPtr&, Tensors) override { refuse_timing(); }
  CopyTimes time_copies(const ProgramPtr&, Tensors) override { refuse_timing(); }

 private:
  std::vector<Tensor> play(const SizedProgram& sized, Tensors inputs, bool& alarm) const {
    const MemoryBudget::Charge charge = budget_.charge(sized.arena().bytes);
    const Schedule& schedule = sized.program->schedule;
    HostArena arena(sized, inputs, alarm);
    try {
      for (const Task& task : schedule.tasks) arena.run(task);
    } catch (const Error&) {
      // An overflow may have spoilt an index, so its repair comes first.
      if (!alarm) throw;
    }
    return arena.read(schedule.outputs);
  }

  [[noreturn]] static void refuse_timing() {
    invalid("a plan for a target cannot be timed: that takes the GPU itself");
  }

  MemoryBudget budget_;
  bool alarm_ = false;
  bool enqueued_ = false;
};

}  // namespace

std::unique_ptr<GpuExecutor> make_playing_executor(MemoryBudget budget) {
  return std::make_unique<HostExecutor>(std::move(budget));
}

}  // namespace inferfuse::cuda
