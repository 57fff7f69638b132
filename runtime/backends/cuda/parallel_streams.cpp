#include "runtime/backends/cuda/parallel_streams.h"

#include <algorithm>
#include <array>

#include "runtime/backends/cuda/lifetimes.h"

namespace inferfuse::cuda {
namespace {

/// For how many tasks memory is kept from reuse for the sake of a branch. A longer branch waits instead.
constexpr int longest_branch = 16;

struct Access {
  BufferId buffer;
  bool writes;
};

std::vector<Access> accesses_of(const Task& task) {
  std::vector<Access> accesses{{task.workspace, true}};
  for (const bool writes : {false, true}) {
    for (const Operand& operand : writes ? task.outputs : task.inputs) {
      if (const auto* buffer = std::get_if<BufferId>(&operand.memory)) accesses.push_back({*buffer, writes});
    }
  }
  return accesses;
}

/// For each stream, the last task there that is sure to have ended, or -1.
using Clock = std::array<int, max_streams>;

/// Gives the tasks their streams one by one.
class StreamAssignment {
 public:
  /// `heeds_arena` adds, to the order that the data need, that which the reuse of memory needs.
  StreamAssignment(const Schedule& schedule, bool heeds_arena) : schedule_(schedule), heeds_arena_(heeds_arena) {
    tails_.fill(-1);
    for (const Task& task : schedule.tasks) {
      accesses_.push_back(accesses_of(task));
      add_next();
    }
  }

  const std::vector<StreamOrder>& orders() const { return orders_; }
  bool precedes(int earlier, int later) const { return clocks_[later][orders_[earlier].stream] >= earlier; }

 private:
  bool conflict(const Access& earlier, const Access& later) const {
    // Each element of a buffer is written once, so the parts of a concatenation are independent.
    if (earlier.buffer == later.buffer) return earlier.writes && !later.writes;
    const auto start = [&](const Access& access) { return schedule_.arena.offsets[access.buffer]; };
    const auto end = [&](const Access& access) { return start(access) + schedule_.sizes[access.buffer]; };
    return heeds_arena_ && (earlier.writes || later.writes) &&
           std::max(start(earlier), start(later)) < std::min(end(earlier), end(later));
  }

  bool must_follow(int earlier, int later) const {
    return std::ranges::any_of(accesses_[earlier], [&](const Access& first) {
      return std::ranges::any_of(accesses_[later], [&](const Access& second) { return conflict(first, second); });
    });
  }

  void learn(Clock& clock, int ended) const {
    std::ranges::transform(clock, clocks_[ended], clock.begin(), std::ranges::max);
  }

  void add_next() {
    const auto task = static_cast<int>(orders_.size());
    Clock clock;
    clock.fill(-1);
    // Going backwards leaves out what a later need implies.
    std::vector<std::size_t> needs;
    for (int earlier = task - 1; earlier >= 0; --earlier) {
      if (clock[orders_[earlier].stream] >= earlier || !must_follow(earlier, task)) continue;
      needs.push_back(earlier);
      learn(clock, earlier);
    }

    // Best is to continue what it needs, then to take a stream that holds it up for nothing, then the least recent one.
    const auto cost = [&](int tail) {
      if (tail >= 0 && std::ranges::count(needs, static_cast<std::size_t>(tail)) > 0) return -2;
      return tail < 0 || clock[orders_[tail].stream] >= tail ? -1 : tail;
    };
    const auto stream = static_cast<int>(std::ranges::min_element(tails_, {}, cost) - tails_.begin());
    if (const int tail = tails_[stream]; tail >= 0) {
      std::erase_if(needs, [&](std::size_t need) { return precedes(static_cast<int>(need), tail); });
      learn(clock, tail);
    }
    clock[stream] = tails_[stream] = task;
    clocks_.push_back(clock);
    orders_.push_back({stream, std::move(needs)});
  }

  const Schedule& schedule_;
  bool heeds_arena_;
  std::vector<std::vector<Access>> accesses_;
  std::vector<StreamOrder> orders_;
  /// As each task ends.
  std::vector<Clock> clocks_;
  /// The latest task of each stream.
  Clock tails_{};
};

bool has_branches(const StreamAssignment& assignment) {
  return std::ranges::any_of(assignment.orders(), [](const StreamOrder& order) { return order.stream > 0; });
}

}  // namespace

std::optional<Schedule> with_parallel_streams(const Schedule& schedule) {
  if (std::ranges::any_of(schedule.tasks, &Task::runs_on_host)) return std::nullopt;
  const StreamAssignment ideal(schedule, false);
  if (!has_branches(ideal)) return std::nullopt;

  const auto count = static_cast<int>(schedule.tasks.size());
  std::vector<int> overlaps_until(count);
  for (int task = 0; task < count; ++task) {
    int& last = overlaps_until[task] = std::min(task + longest_branch, count - 1);
    while (last > task && ideal.precedes(task, last)) --last;
  }
  Schedule parallel = schedule;
  parallel.arena = place_buffers(schedule, schedule.sizes, overlaps_until);
  const StreamAssignment possible(parallel, true);
  if (!has_branches(possible)) return std::nullopt;
  for (int task = 0; task < count; ++task) parallel.tasks[task].order = possible.orders()[task];
  return parallel;
}

}  // namespace inferfuse::cuda
