#pragma once

#include "runtime/backends/cuda/schedule.h"

namespace inferfuse::cuda {

/// Lays the schedule's buffers, of the given sizes, out in an arena. A result takes the place of an operand of its
/// epilogue that is needed no longer, such as a residual, which halves what that kernel keeps in the L2 cache.
/// `overlaps_until`, unless it is empty, has for each task the last one that may run beside it.
SizedArena place_buffers(const Schedule& schedule, const Sizes& sizes, std::span<const int> overlaps_until = {});

}  // namespace inferfuse::cuda
