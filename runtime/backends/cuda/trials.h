// The tuner's work on the GPU.
#pragma once

#include "runtime/backends/cuda/tuner.h"

namespace inferfuse::cuda {

/// Tasks that have the same candidates, and so get the same choice.
struct Group {
  Digest key;
  std::vector<std::size_t> tasks;
  /// Numbers of candidates, the current choice first.
  std::vector<std::size_t> ranking;
  /// The best of our own, if there is one.
  std::optional<std::size_t> best_own;
  bool has_tried_releases = false;
};

/// Ranks each group's candidates, without those that give wrong answers. `candidates` has a list for each task.
/// They are timed alone, and the best of them again within the whole schedule, because a kernel's speed depends on
/// what its neighbours leave in the cache and on whether it can overlap with them. It also sets when the winners
/// release the next kernel.
void rank_candidates(std::vector<Group>& groups, const Schedule& schedule,
                     std::vector<std::vector<LoadedKernel>>& candidates, Tensors samples, const SizeValues& sizes,
                     const TuningTools& tools);

/// Whether the kernels run clearly faster as `parallel` than as `serial`.
bool parallel_streams_pay(const Schedule& serial, const Schedule& parallel, const ChosenKernels& kernels,
                          Tensors samples, const TuningTools& tools);

}  // namespace inferfuse::cuda
