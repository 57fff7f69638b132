// A fused graph as a list of launches over one arena. Making it needs no GPU.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/tensors/size_trace.h"
#include "kernels/cuda/families/family.h"
#include "kernels/cuda/stream_order.h"
#include "runtime/backends/cuda/watch.h"
#include "runtime/backends/memory_planner.h"

namespace inferfuse::cuda {

/// One launch, before its kernel is chosen.
struct Task {
  /// "copy" for one that only changes a layout or a type; otherwise the body's operators.
  std::string operation;
  Origins origins;
  std::shared_ptr<const Graph> body;
  /// For the body's inputs and outputs.
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  /// Without a family the task runs on the host, and its outputs are dense.
  Choice choice;
  /// The graph's values that `outputs` hold.
  Values results;
  /// Whether the user wants it in float32, whatever the target allows.
  bool keeps_float32 = false;
  BufferId workspace = 0;
  StreamOrder order;
  Watch watch = Watch::nothing;

  bool runs_on_host() const { return choice.family == nullptr; }
  /// Its family's, then those of the rivals that can work with its layouts.
  std::vector<Kernel> candidates(const Target& allowed) const;
};

/// The task that brings a value from one place to another.
Task make_copy(Value value, const Operand& from, const Operand& to, const Origins& origins, const Target& target);

/// An ArenaPlan that follows the free sizes. Each buffer keeps its neighbours, and they move apart to make room.
struct SizedArena {
  Sizes offsets;
  Size bytes;
  /// Their bytes are those for the request that was traced, and 0 for one that takes another's place.
  std::vector<Lifetime> buffers;
  /// Where sizes are free, the inputs that are changed in place lie from here up. Their owner usually lends its memory,
  /// and a KV cache is too large to reserve room for twice.
  Size bytes_below_carried = bytes;
  /// For each buffer, the one whose place it takes, or itself.
  Axes hosts;
};

struct Schedule {
  std::vector<Task> tasks;
  /// The graph's inputs and outputs: dense and in their declared types, unless the schedule was given its Edges.
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  /// Where each BufferId lies. Only carried inputs are overwritten, and only so that a run can be repeated.
  SizedArena arena;
  /// The bytes of each BufferId. Workspaces are empty at first.
  Sizes sizes;

  ArenaPlan arena_at(const SizeValues& value_of) const;
  /// Gives each task a workspace of so many bytes, and plans the arena again.
  void reserve_workspaces(const Sizes& bytes);
};

/// How each of a graph's inputs and outputs lies in a buffer of its own. No stride is negative.
struct Edges {
  std::vector<SizedLayout> inputs;
  std::vector<SizedLayout> outputs;
};

Schedule make_schedule(const Graph& graph, const Target& target, const Origins& keep_float32 = {});
Schedule make_schedule(const Graph& graph, const Edges& edges, const Target& target, const Origins& keep_float32 = {});

}  // namespace inferfuse::cuda
