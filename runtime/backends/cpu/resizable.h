#pragma once

#include <mutex>
#include <set>

#include "runtime/backends/cpu/schedule.h"
#include "runtime/backends/cpu/split_graph.h"
#include "runtime/plans/recent.h"

namespace inferfuse::cpu {

/// An optimised graph with free sizes. The nodes that those do not touch are scheduled once. For each shape the others
/// are scheduled again, which only sets up loops, and the two lists of launches are merged. Thread-safe.
class Resizable final : public Program {
 public:
  Resizable(const Graph& graph, const Target& target, WeightStore& weights);

  ProgramPtr at(const SizeValues& sizes, WeightStore& weights) const;

  std::vector<LaunchInfo> launches() const override { return {}; }
  ArenaPlan arena() const override { return {}; }

 private:
  std::shared_ptr<const Schedule> merged_with(const Schedule& varying) const;

  SplitGraph parts_;
  Target target_;
  /// Where the varying part leaves what it hands over.
  std::vector<Operand> deliveries_;
  /// Its arena also holds those.
  std::shared_ptr<Schedule> fixed_;
  mutable std::mutex mutex_;
  mutable Recent<SizeValues, ProgramPtr> schedules_{16};
  /// Each packing of a weight that any shape has used, so that none is made twice.
  mutable std::set<std::shared_ptr<std::byte>> packed_;
};

}  // namespace inferfuse::cpu
