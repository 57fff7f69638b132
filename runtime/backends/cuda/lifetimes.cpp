#include "runtime/backends/cuda/lifetimes.h"

#include <algorithm>

#include "graph/operators/pointwise.h"

namespace inferfuse::cuda {
namespace {

std::vector<Lifetime> find_lifetimes(const Schedule& schedule, const std::vector<std::int64_t>& sizes) {
  std::vector<Lifetime> lives(sizes.size());
  const auto touch = [&](const std::vector<Operand>& operands, int step) {
    for (const Operand& operand : operands) {
      const auto* id = std::get_if<BufferId>(&operand.memory);
      if (id != nullptr) lives[*id] = {sizes[*id], lives[*id].bytes > 0 ? lives[*id].first : step, step};
    }
  };
  int step = 0;
  touch(schedule.inputs, step);
  for (const Task& task : schedule.tasks) {
    lives[task.workspace] = {sizes[task.workspace], step, step};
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
  if (task.runs_on_host() || operand.constant() != nullptr || operand.layout != task.outputs[output].layout)
    return false;
  const Node* last = task.body->outputs()[output].node;
  const auto is_same_buffer = [&](const Operand& other) {
    return other.constant() == nullptr && std::get<BufferId>(other.memory) == std::get<BufferId>(operand.memory);
  };
  return last->as<Pointwise>() != nullptr && std::ranges::count_if(task.inputs, is_same_buffer) == 1 &&
         std::ranges::all_of(task.body->inputs()[input].node->uses(), [&](const Use& use) { return use.user == last; });
}

}  // namespace

ArenaPlan place_buffers(const Schedule& schedule, const std::vector<std::int64_t>& sizes,
                        std::span<const int> overlaps_until) {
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
        if (host == guest || lives[host].last != step || lives[host].bytes != lives[guest].bytes) continue;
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
  ArenaPlan plan = plan_arena(lives);
  plan.offsets = select_axes(plan.offsets, hosts);
  return plan;
}

}  // namespace inferfuse::cuda
