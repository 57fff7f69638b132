// Which launches must look out for float32 values that did not fit float16. kernels/cuda/device/watch.cuh does the
// looking, and docs/precision.md explains the whole.
#pragma once

#include <cstdint>
#include <string>

#include "graph/numerics/magnitude.h"

namespace inferfuse::cuda {

struct Schedule;
struct Target;
struct Task;

/// What a launch does with the values that it rounds to float16.
enum class Watch : std::uint8_t { nothing, infinity, infinity_or_nan };

/// What goes before the source of a kernel that watches so.
std::string macro_for(Watch watch);

/// The variable operands of the task's products that its kernel rounds for itself: those that it computes, and those
/// that lie in memory as float32.
Values rounded_on_chip(const Task& task);

/// Makes sure that any overflow in the graph's schedule raises the alarm. Most infinities reach a later launch, as
/// infinities or NaNs, so few launches need watch for both. For a model with NaNs of its own, all watch for infinities.
void post_watches(Schedule& schedule, const Graph& graph, const Target& target, WeightCheck& weights,
                  bool has_own_nans);

}  // namespace inferfuse::cuda
