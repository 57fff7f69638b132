#pragma once

#include "runtime/backends/backend.h"
#include "runtime/backends/cpu/cores.h"

namespace inferfuse::cpu {

/// Runs Schedules on up to `threads` of the cores. With `spare_memory` it holds only what a run needs.
std::unique_ptr<Executor> make_executor(std::shared_ptr<Cores> cores, int threads, OriginNamer namer,
                                        bool spare_memory = false);

}  // namespace inferfuse::cpu
