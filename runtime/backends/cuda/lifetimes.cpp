#include "runtime/backends/cuda/lifetimes.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/operators/pointwise.h"

namespace inferfuse::cuda {
namespace {

/// A buffer of free size grows in such steps. So a small one, such as a decoder's mask, seldom moves those above it,
/// whose launches would all have to be patched.
constexpr std::int64_t growth_step = 16 * 1024;

std::vector<Lifetime> find_lifetimes(const Schedule& schedule, const Sizes& sizes) {
  std::vector<Lifetime> lives(sizes.size());
  const auto touch = [&](const std::vector<Operand>& operands, int step) {
    for (const Operand& operand : operands) {
      const auto* id = std::get_if<BufferId>(&operand.memory);
      if (id != nullptr) lives[*id] = {sizes[*id].sample(), lives[*id].bytes > 0 ? lives[*id].first : step, step};
    }
  };
  int step = 0;
  touch(schedule.inputs, step);
  for (const Task& task : schedule.tasks) {
    lives[task.workspace] = {sizes[task.workspace].sample(), step, step};
    touch(task.inputs, step);
    touch(task.outputs, step++);
  }
  touch(schedule.inputs, step);
  touch(schedule.outputs, step);
  return lives;
}

/// Whether each element of the input is read only by the threads that then write the same element of the output.
bool may_overwrite(const Task& task, std::size_t input, std::size_t output) {
  const Operand& operand = task.inputs[input];
  if (task.runs_on_host() || operand.constant() != nullptr) return false;
  const Node* last = task.body->outputs()[output].node;
  const auto is_same_buffer = [&](const Operand& other) {
    return other.constant() == nullptr && std::get<BufferId>(other.memory) == std::get<BufferId>(operand.memory);
  };
  return last->as<Pointwise>() != nullptr && std::ranges::count_if(task.inputs, is_same_buffer) == 1 &&
         std::ranges::all_of(task.body->inputs()[input].node->uses(),
                             [&](const Use& use) { return use.user == last; }) &&
         operand.layout == task.outputs[output].layout;
}

/// The buffers of the inputs that some task writes to, if a caller's memory can stand in for them.
std::set<BufferId> carried_buffers(const Schedule& schedule) {
  std::set<BufferId> written;
  for (const Task& task : schedule.tasks) {
    for (const Operand& output : task.outputs) written.insert(std::get<BufferId>(output.memory));
  }
  std::set<BufferId> carried;
  for (const Operand& input : schedule.inputs) {
    if (const BufferId buffer = std::get<BufferId>(input.memory); written.contains(buffer) && input.layout.offset.is(0))
      carried.insert(buffer);
  }
  return carried;
}

/// Takes the buffers in the order of their offsets in `plan`, and lays each on top of those that are needed with it.
/// The `carried` ones come last.
SizedArena stack_like(const ArenaPlan& plan, const Sizes& sizes, const std::set<BufferId>& carried) {
  Axes order = all_axes(std::ssize(sizes));
  std::ranges::stable_sort(order, {}, [&](std::int64_t buffer) { return plan.offsets[buffer]; });
  SizedArena arena{Sizes(sizes.size()), 0, plan.buffers};
  // The height of the pile, from each step on at which it changes.
  std::map<int, Size> heights{{0, 0}};
  const auto cut_at = [&](int step) {
    return heights.emplace(step, std::prev(heights.upper_bound(step))->second).first;
  };
  for (const std::int64_t buffer : order) {
    const Lifetime& life = plan.buffers[buffer];
    if (life.bytes == 0 || carried.contains(static_cast<BufferId>(buffer))) continue;
    const auto first = cut_at(life.first);
    const auto end = cut_at(life.last + 1);
    Size& offset = arena.offsets[buffer];
    for (auto part = first; part != end; ++part) offset = larger(offset, part->second);
    first->second = offset + round_up(sizes[buffer], sizes[buffer].is_constant() ? arena_alignment : growth_step);
    heights.erase(std::next(first), end);
  }
  for (const auto& [step, height] : heights) arena.bytes = larger(arena.bytes, height);
  arena.bytes_below_carried = arena.bytes;
  for (const BufferId buffer : carried) {
    arena.offsets[buffer] = arena.bytes;
    arena.bytes += round_up(sizes[buffer], arena_alignment);
  }
  return arena;
}

}  // namespace

SizedArena place_buffers(const Schedule& schedule, const Sizes& sizes, std::span<const int> overlaps_until) {
  std::vector<Lifetime> lives = find_lifetimes(schedule, sizes);
  // Each buffer's host is the first of those that follow each other in one place, and lives for all of them.
  Axes hosts = all_axes(std::ssize(sizes));
  for (int step = 0; step < std::ssize(schedule.tasks); ++step) {
    const Task& task = schedule.tasks[step];
    for (std::size_t output = 0; output < task.outputs.size(); ++output) {
      const BufferId guest = std::get<BufferId>(task.outputs[output].memory);
      for (std::size_t input = 0; input < task.inputs.size() && lives[guest].bytes > 0; ++input) {
        if (lives[guest].first != step || !may_overwrite(task, input, output)) continue;
        const std::int64_t host = hosts[std::get<BufferId>(task.inputs[input].memory)];
        if (host == guest || lives[host].last != step || sizes[host] != sizes[guest]) continue;
        lives[host].last = lives[guest].last;
        lives[guest] = {};
        hosts[guest] = host;
      }
    }
  }
  for (Lifetime& life : lives) {
    if (life.last < std::ssize(overlaps_until))
      life.last = std::ranges::max(overlaps_until.subspan(life.first, life.last - life.first + 1));
  }
  const ArenaPlan plan = plan_arena(lives);
  SizedArena arena = sizes.are_constant() ? SizedArena{plan.offsets, plan.bytes, plan.buffers}
                                          : stack_like(plan, sizes, carried_buffers(schedule));
  arena.offsets = select_axes(arena.offsets, hosts);
  arena.hosts = std::move(hosts);
  return arena;
}

}  // namespace inferfuse::cuda
