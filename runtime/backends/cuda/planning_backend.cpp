// A GPU's plan without the GPU. The host plays it over an arena of its own: each launch by its reference evaluation,
// with every operand in the place, the layout and the type that the GPU would give it.

#include <algorithm>
#include <array>

#include "graph/support/fail.h"
#include "runtime/backends/cuda/program.h"

namespace inferfuse::cuda {
namespace {

struct NamedTarget {
  std::string_view name;
  Target target;
};

/// The sizes are those of the A100, A10, L40S and H100 SXM.
constexpr auto targets = std::to_array<NamedTarget>({
    {"sm_80", {80, 108, 164 * 1024}},
    {"sm_86", {86, 72, 100 * 1024}},
    {"sm_89", {89, 142, 100 * 1024}},
    {"sm_90", {90, 132, 228 * 1024}},
});

Target find_target(const std::string& name) {
  std::string known;
  for (const NamedTarget& entry : targets) {
    if (entry.name == name) return entry.target;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", entry.name);
  }
  invalid("there is no target '{}'; the targets are {}", name, known);
}

class HostArena {
 public:
  HostArena(const Schedule& schedule, Tensors inputs) : plan_(schedule.arena), memory_(plan_.bytes) {
    for (std::size_t i = 0; i < inputs.size(); ++i) write(schedule.inputs[i], inputs[i]);
  }

  std::vector<Tensor> read(const std::vector<Operand>& operands) {
    std::vector<Tensor> tensors;
    for (const Operand& operand : operands) {
      const Constant* constant = operand.constant();
      tensors.push_back(constant != nullptr ? gather_elements(constant->value().bytes().data(), operand.layout)
                                            : gather_elements(start_of(operand), operand.layout));
    }
    return tensors;
  }

  void run(const Task& task) {
    std::vector<Tensor> inputs = read(task.inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = inputs[i].cast(task.body->inputs()[i].element());
    const std::vector<Tensor> outputs = evaluate(*task.body, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) write(task.outputs[i], outputs[i]);
  }

 private:
  std::byte* start_of(const Operand& operand) {
    return memory_.data() + plan_.offsets[std::get<BufferId>(operand.memory)];
  }

  void write(const Operand& operand, const Tensor& tensor) {
    const Tensor stored = tensor.cast(operand.layout.element);
    copy_elements(stored.bytes().data(), Layout::dense(type_of(stored)), start_of(operand), operand.layout);
  }

  const ArenaPlan& plan_;
  std::vector<std::byte> memory_;
};

class HostExecutor final : public Executor {
 public:
  std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override {
    const Schedule& schedule = dynamic_cast<const CudaProgram&>(*program).schedule;
    HostArena arena(schedule, inputs);
    for (const Task& task : schedule.tasks) arena.run(task);
    return arena.read(schedule.outputs);
  }

  void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) override {
    const Schedule& schedule = dynamic_cast<const CudaProgram&>(*program).schedule;
    HostArena arena(schedule, inputs);
    for (std::size_t i = 0; i < schedule.tasks.size(); ++i) {
      arena.run(schedule.tasks[i]);
      after_launch(i, [&] { return arena.read(schedule.tasks[i].outputs); });
    }
  }

  std::vector<double> time(const ProgramPtr&, Tensors, int) override { refuse_timing(); }
  std::vector<double> time_launches(const ProgramPtr&, Tensors) override { refuse_timing(); }
  CopyTimes time_copies(const ProgramPtr&, Tensors) override { refuse_timing(); }

 private:
  [[noreturn]] static void refuse_timing() {
    invalid("a plan for a target cannot be timed: that takes the GPU itself");
  }
};

class PlanningBackend final : public Backend {
 public:
  PlanningBackend(Options options, OriginNamer namer)
      : options_(std::move(options)),
        namer_(std::move(namer)),
        target_(with_options(find_target(options_.target), options_)) {}

  std::string name() const override { return options_.target + " (planned on the host)"; }

  ProgramPtr compile(std::unique_ptr<Graph> graph, Tensors /*samples*/, RewriteOptions rewrites) override {
    return plan(std::move(graph), target_, std::move(rewrites));
  }

  ProgramPtr compile_flexible(std::unique_ptr<Graph> graph, RewriteOptions rewrites) override {
    return plan(std::move(graph), flexible(target_), std::move(rewrites));
  }

  std::unique_ptr<Executor> make_executor() override { return std::make_unique<HostExecutor>(); }

 private:
  ProgramPtr plan(std::unique_ptr<Graph> graph, const Target& target, RewriteOptions rewrites) const {
    auto program = std::make_shared<CudaProgram>(std::move(graph), target, std::move(rewrites));
    program->report_host_tasks(options_, namer_);
    std::vector<LoadedKernel> kernels;
    for (Kernel& kernel : program->first_candidates()) kernels.push_back({std::move(kernel)});
    program->adopt(std::move(kernels));
    return program;
  }

  Options options_;
  OriginNamer namer_;
  Target target_;
};

}  // namespace
}  // namespace inferfuse::cuda

std::unique_ptr<inferfuse::Backend> inferfuse::make_planning_backend(const Options& options, OriginNamer namer) {
  return std::make_unique<cuda::PlanningBackend>(options, std::move(namer));
}
