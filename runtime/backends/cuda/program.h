#pragma once

#include <functional>
#include <optional>

#include "runtime/backends/backend.h"
#include "runtime/backends/cuda/device_store.h"
#include "runtime/backends/cuda/schedule.h"

namespace inferfuse::cuda {

/// One for each task of a schedule; none for a task that runs on the host.
using ChosenKernels = std::vector<std::optional<LoadedKernel>>;

struct CudaProgram final : Program {
  std::shared_ptr<Graph> graph;
  Target target;
  Schedule schedule;
  ChosenKernels kernels;
  /// An earlier plan for the same work, which has no kernels.
  std::shared_ptr<const CudaProgram> predecessor;
  /// The same program with other kernels for some products. It may be null.
  std::shared_ptr<const CudaProgram> for_few_rows;
  /// The rows of those products. That program serves while none is above `few_rows_limit`.
  Sizes deciding_rows;

  /// Optimises and schedules the graph, which needs no GPU. The kernels are left to choose.
  CudaProgram(std::unique_ptr<Graph> lowered, const Target& planned_for, RewriteOptions rewrites);

  /// Warns of tasks that run on the host, or throws if the options forbid them.
  void report_host_tasks(const Options& options, const OriginNamer& namer) const;

  /// False if a carried tensor is not yet in the type that this program keeps it in.
  bool takes_types_of(const InputViews& inputs) const;

  /// The cost model's favourite for each task that runs on the GPU.
  std::vector<Kernel> first_candidates() const;
  /// Takes those as its kernels, and makes room for their workspaces.
  void adopt(std::vector<LoadedKernel> loaded);
  /// Makes `for_few_rows` of a program that is complete, if any kernel would differ.
  void add_version_for_few_rows(const std::function<std::vector<LoadedKernel>(std::vector<Kernel>)>& load);

  std::vector<LaunchInfo> launches_at(const SizeValues& value_of) const;
  std::vector<LaunchInfo> launches() const override { return launches_at({}); }
  ArenaPlan arena() const override { return schedule.arena_at({}); }
  std::optional<DataType> stored_type(std::size_t input) const override {
    return schedule.inputs.at(input).layout.element;
  }
};

/// A CudaProgram with the values of its free sizes, if it has any.
struct SizedProgram final : Program {
  std::shared_ptr<const CudaProgram> program;
  SizeValues sizes;
  /// The program that `program` is a version of, if it can be repaired.
  ProgramPtr repairable;
  /// The program that runs other sizes of the same plan; null if there is none.
  std::shared_ptr<const CudaProgram> alternative;

  /// Takes a SizedProgram, or a CudaProgram whose sizes are constant.
  static std::shared_ptr<const SizedProgram> of(const ProgramPtr& either);

  std::vector<LaunchInfo> launches() const override { return program->launches_at(sizes); }
  ArenaPlan arena() const override { return program->schedule.arena_at(sizes); }
  std::optional<DataType> stored_type(std::size_t input) const override { return program->stored_type(input); }
};

/// `target` with leave to narrow float32 as `precision` says.
Target at_precision(Target target, Precision precision);
/// Likewise with the options' choice of kernels.
Target with_options(Target target, const Options& options);
/// Likewise for kernels that a cost model picks.
Target untuned(Target target, bool hides_sizes);

/// Runs CudaPrograms as they are.
class GpuExecutor : public Executor {
 public:
  /// Whether a watching kernel met a value that is not finite, as of the latest wait() or run that was not enqueued.
  virtual bool alarm() const = 0;
  /// Whether enqueued work has by now raised the alarm that the next wait() will find. It waits for nothing.
  virtual bool has_pending_alarm() const = 0;
};

/// Unless it must `spare_memory`, an arena that grows with free sizes takes more than it needs, and so grows seldom.
std::unique_ptr<GpuExecutor> make_cuda_executor(std::shared_ptr<Gpu> gpu, bool spare_memory = false);
/// Plays the programs on the host.
std::unique_ptr<GpuExecutor> make_playing_executor(MemoryBudget budget = {});

}  // namespace inferfuse::cuda
