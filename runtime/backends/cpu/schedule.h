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
  /// How many of the graph's operators come before the one that it serves.
  std::size_t node = 0;
};

/// A graph as kernels to run in order. Its first buffers are the caller's inputs, some others are outputs, and the rest
/// lie in one arena.
struct Schedule final : Program {
  struct Output {
    /// Row-major, unless it is handed over.
    Operand place;
    /// Whether it is all of a buffer, which is then the output's own memory. Other outputs are copied after the run.
    bool owns_buffer = false;
  };

  /// They hold the values that the launches name.
  std::vector<std::shared_ptr<const Graph>> graphs;
  std::vector<TensorType> inputs;
  std::vector<std::shared_ptr<const Launch>> steps;
  std::vector<Output> outputs;
  ArenaPlan memory;
  /// For its launches and graphs.
  std::vector<MemoryBudget::Charge> charges;

  std::vector<LaunchInfo> launches() const override;
  ArenaPlan arena() const override { return memory; }
};

/// What a graph shares with launches that are scheduled apart from it.
struct Surroundings {
  /// Where its inputs lie.
  std::vector<Operand> inputs;
  /// Those before are not its own.
  BufferId first_buffer = 0;
  /// So many of its first outputs are the caller's. The others are handed over.
  std::size_t returned = 0;
  /// Where to put those as soon as they are computed. If this is empty, they stay where they lie until the end.
  std::vector<Operand> deliveries;
};

/// The graph has been optimised. Without surroundings it is all that runs.
std::shared_ptr<Schedule> make_schedule(std::shared_ptr<const Graph> graph, const Target& target, WeightStore& weights,
                                        std::optional<Surroundings> around = std::nullopt);

}  // namespace inferfuse::cpu
