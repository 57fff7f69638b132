#pragma once

#include "runtime/backends/cuda/program.h"

namespace inferfuse::cuda {

struct TuningTools {
  const Target& target;
  DeviceStore& store;
  const DiskCache& cache;
  const Options& options;
  /// The model's choices so far, as a KernelArchive holds them.
  std::map<std::string, std::string>& choices;
  /// May be empty.
  OriginNamer namer;

  /// The task's nodes and operators, for messages.
  std::string describe(const Task& task) const {
    return namer ? namer(task.origins) + " (" + task.operation + ')' : task.operation;
  }
};

/// The target's breadth, or less for a schedule with many distinct products. NVRTC's front end takes one kernel at a
/// time, so the number of candidates sets the wait for a first answer however many cores there are.
int affordable_breadth(const Schedule& schedule, Target target);

/// Picks a kernel for each task: the one that the engine or the cache has for this model of GPU, or else the fastest
/// of those that agree, or without tuning the first. A task whose candidates are all refused goes to the host.
/// The schedule gets the workspaces that the chosen kernels need, and, unless it is a bucket's, streams if those are
/// faster. A bucket's kernels are timed at the sizes of its trace's request.
ChosenKernels choose_kernels(Schedule& schedule, const TuningRequest& request, const TuningTools& tools);

}  // namespace inferfuse::cuda
