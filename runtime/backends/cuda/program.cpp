#include "runtime/backends/cuda/program.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "runtime/backends/cuda/placement.h"
#include "runtime/backends/passes.h"

namespace inferfuse::cuda {
namespace {

/// The type in which a kernel reads one of its body's constants.
DataType packed_type(const Task& task, Value constant, const Target& target) {
  const Family* family = task.choice.family;
  if (family == nullptr || family->wish == nullptr) return constant.element();
  const std::optional<Wish> wish = family->wish(*task.body, constant, task.keeps_float32 ? in_float32(target) : target);
  return wish ? wish->layout(constant.type()).element : constant.element();
}

}  // namespace

CudaProgram::CudaProgram(std::unique_ptr<Graph> lowered, const Target& planned_for, RewriteOptions rewrites)
    : graph(std::move(lowered)), target(planned_for) {
  rewrites.has_kernel = [&](const Graph& body) { return choose_family(body, target).family != nullptr; };
  optimise(*graph, cuda_passes(target.is_hopper()), rewrites);
  schedule = make_schedule(*graph, target, rewrites.keep_float32);
}

void CudaProgram::report_host_tasks(const Options& options, const OriginNamer& namer) const {
  std::string list;
  for (const Task& task : schedule.tasks) {
    if (task.runs_on_host())
      list += fmt::format("\n  {} ({}): {}", namer(task.origins), task.operation, task.choice.reasons);
  }
  if (list.empty()) return;
  if (!options.fallback) unsupported("fallback is off, and these nodes would run on the host:{}", list);
  log(options, LogLevel::warning, "these nodes run on the host:" + list);
}

bool CudaProgram::takes_types_of(const InputViews& inputs) const {
  return std::ranges::equal(inputs, schedule.inputs, [](const TensorView<const void>& view, const Operand& place) {
    return view.type == place.layout.element;
  });
}

std::vector<Kernel> CudaProgram::first_candidates() const {
  std::vector<Kernel> first;
  for (const Task& task : schedule.tasks) {
    if (!task.runs_on_host()) first.push_back(std::move(task.candidates(target).front()));
  }
  return first;
}

void CudaProgram::adopt(std::vector<LoadedKernel> loaded) {
  auto next = loaded.begin();
  Sizes workspaces;
  for (const Task& task : schedule.tasks) {
    workspaces.push_back(task.runs_on_host() ? 0 : next->kernel.workspace_bytes);
    kernels.push_back(task.runs_on_host() ? std::nullopt : std::optional(std::move(*next++)));
  }
  schedule.reserve_workspaces(workspaces);
}

void CudaProgram::add_version_for_few_rows(const std::function<std::vector<LoadedKernel>(std::vector<Kernel>)>& load) {
  Target narrower = target;
  narrower.has_few_rows = true;
  std::vector<std::size_t> tasks;
  std::vector<Kernel> others;
  for (std::size_t task = 0; task < kernels.size(); ++task) {
    if (!kernels[task] || !kernels[task]->kernel.deciding_rows) continue;
    Kernel other = std::move(schedule.tasks[task].candidates(narrower).front());
    if (other.source == kernels[task]->kernel.source || !other.workspace_bytes.is(0)) continue;
    deciding_rows.push_back(*kernels[task]->kernel.deciding_rows);
    tasks.push_back(task);
    others.push_back(std::move(other));
  }
  if (tasks.empty()) return;
  auto version = std::make_shared<CudaProgram>(*this);
  for (std::size_t i = 0; LoadedKernel & loaded : load(std::move(others)))
    version->kernels[tasks[i++]] = std::move(loaded);
  for_few_rows = std::move(version);
}

std::vector<LaunchInfo> CudaProgram::launches_at(const SizeValues& value_of) const {
  std::vector<LaunchInfo> list;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const Task& task = schedule.tasks[i];
    const std::optional<LoadedKernel>& loaded = kernels[i];
    LaunchInfo& launch = list.emplace_back(
        LaunchInfo{task.operation, loaded ? loaded->kernel.name() : "host (" + task.choice.reasons + ')', task.origins,
                   task.results});
    launch.stream = task.order.stream;
    if (loaded) launch.source = loaded->kernel.source;
    auto input = task.inputs.begin();
    for (const Node& node : task.body->nodes()) {
      if (node.op()) continue;
      const Value leaf = node.output();
      launch.reads.push_back(leaf.constant() != nullptr ? Layout::dense({packed_type(task, leaf, target), leaf.shape()})
                                                        : value_of(input++->layout));
    }
    for (const Operand& output : task.outputs) launch.writes.push_back(value_of(output.layout));
  }
  return list;
}

std::shared_ptr<const SizedProgram> SizedProgram::of(const ProgramPtr& either) {
  if (auto sized = std::dynamic_pointer_cast<const SizedProgram>(either)) return sized;
  auto fixed = std::make_shared<SizedProgram>();
  fixed->program = {either, &dynamic_cast<const CudaProgram&>(*either)};
  return fixed;
}

Target at_precision(Target target, Precision precision) {
  if (precision == Precision::fp16) target.narrow = DataType::float16;
  if (precision == Precision::bf16) target.narrow = DataType::bfloat16;
  target.tf32 = precision == Precision::tf32;
  return target;
}

Target with_options(Target target, const Options& options) {
  target.portable = options.kernels == KernelSet::portable;
  if (options.kernels == KernelSet::automatic) target.libraries = Libraries::rivals;
  if (options.kernels == KernelSet::libraries) target.libraries = Libraries::preferred;
  target.workspace_limit = options.workspace_limit;
  return at_precision(target, options.precision.value_or(Precision::fp32));
}

Target untuned(Target target, bool hides_sizes) {
  target.is_tuned = false;
  target.hides_sizes = hides_sizes;
  target.breadth = 1;
  target.libraries = Libraries::unused;
  return target;
}

}  // namespace inferfuse::cuda
