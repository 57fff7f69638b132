#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "runtime/backends/cpu/schedule.h"
#include "runtime/backends/cpu/split_graph.h"
#include "runtime/plans/recent.h"

namespace inferfuse::cpu {

/// An optimised graph with free sizes. The nodes that those do not touch are scheduled once. For each shape the others
/// are scheduled again, which only sets up loops, and the lists of launches are merged. Parts that are alike, such as
/// each layer's attention, run the same launches on their own buffers. Thread-safe.
class Resizable final : public Program {
 public:
  Resizable(const Graph& graph, const Target& target, WeightStore& weights);

  ProgramPtr at(const SizeValues& sizes, WeightStore& weights) const;

  std::vector<LaunchInfo> launches() const override { return {}; }
  ArenaPlan arena() const override { return {}; }

 private:
  /// Where a value that passes between parts lies.
  struct Crossed {
    /// As the part that decides it sees it. Null for an input of the whole, which is row-major.
    const Operand* place = nullptr;
    /// Among the whole's buffers.
    BufferId buffer = -1;
  };

  class Assembly;

  SplitGraph parts_;
  Target target_;
  /// Where the varying parts leave what they deliver.
  std::deque<Operand> deliveries_;
  /// Its arena also holds those.
  std::shared_ptr<Schedule> fixed_;
  /// All but those that a varying part lends.
  std::vector<Crossed> crossed_;
  mutable std::mutex mutex_;
  mutable Recent<SizeValues, std::shared_ptr<const Schedule>> schedules_;
  /// Each packing of a weight that any shape has used, so that none is made twice.
  mutable std::set<std::shared_ptr<std::byte>> packed_;
};

}  // namespace inferfuse::cpu
