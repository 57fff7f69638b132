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
};

/// Picks a kernel for each task: the one that the engine or the cache has for this model of GPU, or else the fastest,
/// or without tuning the first. Candidates are timed alone, and the best of them again within the whole schedule,
/// because a kernel's speed depends on what its neighbours leave in the cache and on whether it can overlap with them.
/// The schedule gets the workspaces that the chosen kernels need.
ChosenKernels choose_kernels(Schedule& schedule, Tensors samples, const TuningTools& tools);

}  // namespace inferfuse::cuda
