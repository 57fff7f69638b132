#pragma once

#include "runtime/backends/backend.h"
#include "runtime/backends/cpu/cores.h"

namespace inferfuse::cpu {

/// Runs Schedules on up to `threads` of the cores. Under a limit it holds no more than a run needs.
std::unique_ptr<Executor> make_executor(std::shared_ptr<Cores> cores, int threads, OriginNamer namer,
                                        MemoryBudget budget = {});

}  // namespace inferfuse::cpu
