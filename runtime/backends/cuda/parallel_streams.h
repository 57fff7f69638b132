// Letting independent branches of a schedule run side by side. It needs no GPU.
#pragma once

#include "kernels/cuda/gpu.h"
#include "runtime/backends/cuda/schedule.h"

namespace inferfuse::cuda {

/// The schedule with a stream for each task, and with an arena in which short branches share no memory. It may still be
/// run in order. Absent if no two tasks could overlap, or if one runs on the host.
std::optional<Schedule> with_parallel_streams(const Schedule& schedule);

/// Does that to a schedule of free sizes, which no single timing could decide for, if its launches are short and
/// clearly fewer of them would then wait for each other.
void add_promising_streams(Schedule& schedule);

}  // namespace inferfuse::cuda
