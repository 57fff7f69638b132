#include "runtime/backends/cuda/parallel_streams.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "graph/operators/update.h"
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
  // An update overwrites what was copied there, and a copy of a constant is not among its inputs.
  if (task.body->outputs()[0].node->as<Update>() != nullptr)
    accesses.push_back({std::get<BufferId>(task.outputs[0].memory), false});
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
    return heeds_arena_ && (earlier.writes || later.writes) && may_share_memory(earlier.buffer, later.buffer);
  }

  bool may_share_memory(BufferId a, BufferId b) const {
    const SizedArena& arena = schedule_.arena;
    if (has_fixed_buffers_) {
      const auto end = [&](BufferId buffer) { return arena.offsets[buffer] + schedule_.sizes[buffer]; };
      return std::max(arena.offsets[a], arena.offsets[b]) < std::min(end(a), end(b));
    }
    // At some sizes, any two may that are not needed at once.
    const Lifetime& first = arena.buffers[arena.hosts[a]];
    const Lifetime& second = arena.buffers[arena.hosts[b]];
    return first.bytes > 0 && second.bytes > 0 &&
           (arena.hosts[a] == arena.hosts[b] || first.last < second.first || second.last < first.first);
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
  bool has_fixed_buffers_ = schedule_.sizes.are_constant();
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

/// Whether the streams shorten the longest chain of launches by `share`. Waiting for another stream counts as half a
/// launch, since the kernel cannot start early.
bool shortens_by(const StreamAssignment& assignment, double share) {
  std::vector<double> ends;
  std::array<double, max_streams> tails{};
  for (const StreamOrder& order : assignment.orders()) {
    double& tail = tails.at(order.stream);
    for (const std::size_t awaited : order.awaited) tail = std::max(tail, ends[awaited] + 0.5);
    ends.push_back(++tail);
  }
  return std::ranges::max(tails) <= (1 - share) * static_cast<double>(ends.size());
}

/// Without a `least_gain`, any branch will do.
std::optional<Schedule> find_streams(const Schedule& schedule, std::optional<double> least_gain) {
  const auto is_of_use = [&](const StreamAssignment& assignment) {
    return has_branches(assignment) && (!least_gain || shortens_by(assignment, *least_gain));
  };
  if (std::ranges::any_of(schedule.tasks, &Task::runs_on_host)) return std::nullopt;
  const StreamAssignment ideal(schedule, false);
  if (!is_of_use(ideal)) return std::nullopt;

  const auto count = static_cast<int>(schedule.tasks.size());
  std::vector<int> overlaps_until(count);
  for (int task = 0; task < count; ++task) {
    int& last = overlaps_until[task] = std::min(task + longest_branch, count - 1);
    while (last > task && ideal.precedes(task, last)) --last;
  }
  Schedule parallel = schedule;
  parallel.arena = place_buffers(schedule, schedule.sizes, overlaps_until);
  const StreamAssignment possible(parallel, true);
  if (!is_of_use(possible)) return std::nullopt;
  for (int task = 0; task < count; ++task) parallel.tasks[task].order = possible.orders()[task];
  return parallel;
}

}  // namespace

std::optional<Schedule> with_parallel_streams(const Schedule& schedule) {
  return std::getenv("INFERFUSE_ONE_STREAM") == nullptr ? find_streams(schedule, std::nullopt) : std::nullopt;
}

void add_promising_streams(Schedule& schedule) {
  // Larger tensors keep the GPU busy anyway. With more tasks, a second arena would use up too many of a trace's terms.
  constexpr std::int64_t most_bytes = 64 << 20;
  constexpr std::size_t most_tasks = 256;
  constexpr double least_gain = 0.08;
  if (schedule.arena.bytes.is_constant() || std::getenv("INFERFUSE_ONE_STREAM") != nullptr ||
      schedule.arena.bytes.sample() > most_bytes || schedule.tasks.size() > most_tasks)
    return;
  const bool is_forced = std::getenv("INFERFUSE_PARALLEL_STREAMS") != nullptr;
  if (auto parallel = find_streams(schedule, is_forced ? std::nullopt : std::optional(least_gain)))
    schedule = std::move(*parallel);
}

}  // namespace inferfuse::cuda
