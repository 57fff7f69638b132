#pragma once

#include "kernels/cpu/request.h"
#include "runtime/backends/backend.h"
#include "runtime/backends/memory_planner.h"

namespace inferfuse::cpu {

struct Launch {
  /// About what one takes on the heap, with its share of the graph.
  static constexpr std::int64_t usual_bytes = 8 << 10;

  /// Without what the step and the other members tell.
  LaunchInfo info;
  KernelPtr kernel;
  /// Where it leaves `info.results`.
  std::vector<Operand> results;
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

  struct Step {
    /// Several steps may share it. Its `info` then names the values of the first.
    const Launch* launch = nullptr;
    const Origins* origins = nullptr;
    /// The serial of the node that it serves.
    std::int64_t node = 0;
    /// The buffer that the launch knows as number 0.
    BufferId first_buffer = 0;

    Memory memory_in(Memory all) const { return all.subspan(first_buffer); }
  };

  /// A buffer that has no memory of its own, and the earlier one that it stands for.
  struct Alias {
    BufferId buffer;
    BufferId original;
  };

  std::vector<TensorType> inputs;
  std::vector<Step> steps;
  std::vector<Output> outputs;
  ArenaPlan memory;
  std::vector<Alias> aliases;
  /// All that the steps point to, and the charge for that memory.
  std::vector<std::shared_ptr<const void>> holdings;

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
  /// Where to put the first of those as soon as they are computed. The rest stay where they lie until the end.
  std::vector<Operand> deliveries;
};

/// The graph has been optimised. Without surroundings it is all that runs.
std::shared_ptr<Schedule> make_schedule(std::shared_ptr<const Graph> graph, const Target& target, WeightStore& weights,
                                        std::optional<Surroundings> around = std::nullopt);

}  // namespace inferfuse::cpu
