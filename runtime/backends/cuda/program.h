#pragma once

#include <optional>

#include "runtime/backends/backend.h"
#include "runtime/backends/cuda/device_store.h"
#include "runtime/backends/cuda/schedule.h"

namespace inferfuse::cuda {

/// One for each task of a schedule; none for a task that runs on the host.
using ChosenKernels = std::vector<std::optional<LoadedKernel>>;

struct CudaProgram final : Program {
  std::unique_ptr<Graph> graph;
  Target target;
  Schedule schedule;
  ChosenKernels kernels;
  /// An earlier plan for the same work, which has no kernels.
  std::shared_ptr<const CudaProgram> predecessor;

  /// Optimises and schedules the graph, which needs no GPU. The kernels are left to choose.
  CudaProgram(std::unique_ptr<Graph> lowered, const Target& planned_for, RewriteOptions rewrites);

  /// Warns of tasks that run on the host, or throws if the options forbid them.
  void report_host_tasks(const Options& options, const OriginNamer& namer) const;

  /// The cost model's favourite for each task that runs on the GPU.
  std::vector<Kernel> first_candidates() const;
  /// Takes those as its kernels, and makes room for their workspaces.
  void adopt(std::vector<LoadedKernel> loaded);

  std::vector<LaunchInfo> launches() const override;
  ArenaPlan arena() const override { return schedule.arena; }
};

/// `target` with leave to narrow float32 as `precision` says.
Target at_precision(Target target, Precision precision);
/// Likewise with the options' choice of kernels.
Target with_options(Target target, const Options& options);
/// Likewise for kernels that serve a bucket of sizes, and are not tuned.
Target flexible(Target target);

/// Runs CudaPrograms as they are.
class GpuExecutor : public Executor {
 public:
  /// What the kernels saw, as of the latest wait() or run that was not enqueued.
  virtual Alarm alarm() const = 0;
  virtual bool is_capturing(CallerStream /*stream*/) { return false; }
};

std::unique_ptr<GpuExecutor> make_cuda_executor(std::shared_ptr<Gpu> gpu);
/// Plays the programs on the host.
std::unique_ptr<GpuExecutor> make_playing_executor();

}  // namespace inferfuse::cuda
