#include "runtime/memory_planner.h"

#include <algorithm>
#include <functional>

#include "graph/shape.h"

namespace inferfuse {

ArenaPlan plan_arena(std::span<const Lifetime> buffers) {
  // Largest first, each at the lowest address that is free throughout its life. Low addresses are thereby used again
  // and again, which keeps them in the L2 cache.
  Axes order = all_axes(std::ssize(buffers));
  std::ranges::stable_sort(order, std::greater{}, [&](std::int64_t index) { return buffers[index].bytes; });

  // The buffers placed so far, listed under each period of steps that they touch.
  constexpr int period = 64;
  std::vector<std::vector<std::int64_t>> placed;
  ArenaPlan plan{std::vector<std::int64_t>(buffers.size()), 0, {buffers.begin(), buffers.end()}};
  for (const std::int64_t index : order) {
    const Lifetime& buffer = buffers[index];
    placed.resize(std::max<std::size_t>(placed.size(), buffer.last / period + 1));
    std::vector<std::pair<std::int64_t, std::int64_t>> taken;
    for (int when = buffer.first / period; when <= buffer.last / period; ++when) {
      for (const std::int64_t other : placed[when]) {
        if (buffers[other].first > buffer.last || buffers[other].last < buffer.first) continue;
        taken.emplace_back(plan.offsets[other], plan.offsets[other] + buffers[other].bytes);
      }
      placed[when].push_back(index);
    }
    std::ranges::sort(taken);
    std::int64_t offset = 0;
    for (const auto& [start, end] : taken) {
      if (offset + buffer.bytes <= start) break;
      offset = std::max(offset, round_up(end, arena_alignment));
    }
    plan.offsets[index] = offset;
    plan.bytes = std::max(plan.bytes, round_up(offset + buffer.bytes, arena_alignment));
  }
  return plan;
}

}  // namespace inferfuse
