#pragma once

#include "kernels/cpu/request.h"
#include "runtime/backends/backend.h"
#include "runtime/backends/memory_planner.h"

namespace inferfuse::cpu {

struct Launch {
  LaunchInfo info;
  KernelPtr kernel;
  /// Where it leaves `info.results`.
  std::vector<Operand> results;
};

/// A graph as kernels to run in order. Its first buffers are the caller's inputs, some others are outputs, and the rest
/// lie in one arena.
struct Schedule final : Program {
  struct Output {
    /// Row-major.
    Operand place;
    /// Whether it is all of a buffer, which is then the output's own memory. Other outputs are copied after the run.
    bool owns_buffer = false;
  };

  std::shared_ptr<const Graph> graph;
  std::vector<Launch> steps;
  std::vector<Output> outputs;
  ArenaPlan memory;

  std::vector<LaunchInfo> launches() const override;
  ArenaPlan arena() const override { return memory; }
};

/// The graph has been optimised.
std::shared_ptr<const Schedule> make_schedule(std::shared_ptr<const Graph> graph, const Target& target,
                                              WeightStore& weights);

}  // namespace inferfuse::cpu
