// How many cores the process may use.
#pragma once

#include <filesystem>
#include <optional>

#include "kernels/cpu/crew.h"

namespace inferfuse::cpu {

/// The tightest CPU quota of the process's control groups, version 1 or 2, in cores. `root` holds `proc` and `sys`.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

/// The cores in the affinity mask, or the quota if that is less; at least one.
int available_cores();

/// Those that all the process's models share. Their helpers end with the last owner.
std::shared_ptr<Cores> process_cores();

}  // namespace inferfuse::cpu
