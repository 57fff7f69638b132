#pragma once

#include <mutex>
#include <set>

#include "runtime/backends/cpu/schedule.h"
#include "runtime/plans/recent.h"

namespace inferfuse::cpu {

/// An optimised graph with free sizes. Each shape gets a Schedule of its own, which only sets up loops. Thread-safe.
class Resizable final : public Program {
 public:
  Resizable(std::unique_ptr<const Graph> graph, const Target& target) : graph_(std::move(graph)), target_(target) {}

  ProgramPtr at(const SizeValues& sizes, WeightStore& weights) const;

  std::vector<LaunchInfo> launches() const override { return {}; }
  ArenaPlan arena() const override { return {}; }

 private:
  std::unique_ptr<const Graph> graph_;
  Target target_;
  mutable std::mutex mutex_;
  mutable Recent<SizeValues, ProgramPtr> schedules_{16};
  /// Each packing of a weight that any shape has used, so that none is made twice.
  mutable std::set<std::shared_ptr<std::byte>> packed_;
};

}  // namespace inferfuse::cpu
