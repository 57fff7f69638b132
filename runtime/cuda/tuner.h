#pragma once

#include "runtime/cuda/program.h"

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

/// Picks a kernel for each task: the one that the engine or the cache has for this model of GPU, or else the fastest
/// of those that agree, or without tuning the first. A task whose candidates are all refused goes to the host.
/// The schedule gets the workspaces that the chosen kernels need, and lanes if those are faster.
ChosenKernels choose_kernels(Schedule& schedule, Tensors samples, const TuningTools& tools);

}  // namespace inferfuse::cuda
