#include "runtime/backends/cpu/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

namespace inferfuse::cpu {
namespace {

namespace fs = std::filesystem;

/// Without a limit, version 2 writes "max" and version 1 writes -1.
std::optional<double> quota_of(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // Every ancestor's limit applies, and a container may see its own group as the root.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      const std::optional<double> quota = quota_of(root / "sys/fs/cgroup" / controllers / group);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (group.empty()) break;
    }
  }
  return tightest;
}

int available_cores() {
  cpu_set_t mask;
  const double cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                           ? CPU_COUNT(&mask)
                           : static_cast<int>(std::thread::hardware_concurrency());
  // The quota rounds down, because one throttled thread holds up its whole team.
  return std::max(static_cast<int>(std::min(cores, cpu_quota().value_or(cores))), 1);
}

std::shared_ptr<Cores> process_cores() {
  static std::mutex mutex;
  static std::weak_ptr<Cores> shared;
  static pid_t owner = 0;
  const std::scoped_lock lock(mutex);
  // A forked child has none of its parent's helpers, and the affinity mask may have changed.
  const int count = available_cores();
  std::shared_ptr<Cores> cores = shared.lock();
  if (!cores || owner != getpid() || cores->count() != count) shared = cores = std::make_shared<Cores>(count);
  owner = getpid();
  return cores;
}

}  // namespace inferfuse::cpu
