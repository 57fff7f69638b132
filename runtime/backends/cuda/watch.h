// Which launches must look out for float32 values that did not fit float16. kernels/cuda/device/watch.cuh does the
// looking, and docs/precision.md explains the whole.
#pragma once

#include <cstdint>
#include <string>

#include "graph/ir/graph.h"

namespace inferfuse::cuda {

struct Schedule;
struct Target;
struct Task;

/// What a launch does with the values that it rounds to float16.
struct Watch {
  enum class For : std::uint8_t { nothing, infinity, infinity_or_nan };
  /// Where it narrows values that no earlier narrowing can have spoilt.
  enum class Entry : std::uint8_t { nowhere, on_load, on_store };

  For what = For::nothing;
  Entry entry = Entry::nowhere;

  /// The lines that go before its kernel's source.
  std::string macros() const;
};

/// What the launches of one or more runs have seen.
struct Alarm {
  /// A value in float16 was not finite.
  bool raised = false;
  /// One was not finite even before it was first narrowed, which may be all that is behind the alarm.
  bool excused = false;
  /// An index was out of range as well.
  bool bad_index = false;
};

/// The variable operands of the task's products that its kernel rounds for itself: those that it computes, and those
/// that lie in memory as float32.
Values rounded_on_chip(const Task& task);

/// Makes sure that any overflow in the graph's schedule raises the alarm. Most infinities reach a later launch, as
/// infinities or NaNs, so few launches need watch for both. For a model with NaNs of its own, all watch for infinities.
void post_watches(Schedule& schedule, const Graph& graph, const Target& target, bool has_own_nans);

}  // namespace inferfuse::cuda
