#include "runtime/backends/memory_planner.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "graph/tensors/shape.h"

namespace inferfuse {
namespace {

/// Buffers are listed under each period of this many steps that they touch.
constexpr int period = 64;

/// Each at the lowest address that is free throughout its life. Low addresses are thereby used again and again, which
/// keeps them in the L2 cache.
ArenaPlan plan_in_order(std::span<const Lifetime> buffers, const Axes& order) {
  std::vector<std::vector<std::int64_t>> placed;
  std::vector<std::pair<std::int64_t, std::int64_t>> taken;
  ArenaPlan plan{std::vector<std::int64_t>(buffers.size())};
  for (const std::int64_t index : order) {
    const Lifetime& buffer = buffers[index];
    if (buffer.bytes == 0) continue;
    placed.resize(std::max<std::size_t>(placed.size(), buffer.last / period + 1));
    taken.clear();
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

/// The most bytes that are needed at one step. No arena can be smaller.
std::int64_t peak_bytes(std::span<const Lifetime> buffers) {
  std::vector<std::int64_t> alive(1);
  for (const Lifetime& buffer : buffers) {
    alive.resize(std::max<std::size_t>(alive.size(), buffer.last + 2));
    alive[buffer.first] += round_up(buffer.bytes, arena_alignment);
    alive[buffer.last + 1] -= round_up(buffer.bytes, arena_alignment);
  }
  std::partial_sum(alive.begin(), alive.end(), alive.begin());
  return std::ranges::max(alive);
}

/// Largest first. While that wastes over a twentieth, it tries again with the buffer that ended highest at the front.
ArenaPlan plan_by_size(std::span<const Lifetime> buffers, int attempts) {
  Axes order = all_axes(std::ssize(buffers));
  std::ranges::stable_sort(order, std::greater{}, [&](std::int64_t index) { return buffers[index].bytes; });
  const std::int64_t peak = peak_bytes(buffers);
  ArenaPlan best = plan_in_order(buffers, order);
  for (ArenaPlan latest = best; --attempts > 0 && best.bytes > peak + peak / 20;) {
    const auto highest = std::ranges::max_element(
        order, {}, [&](std::int64_t index) { return latest.offsets[index] + buffers[index].bytes; });
    std::rotate(order.begin(), highest, highest + 1);
    latest = plan_in_order(buffers, order);
    if (latest.bytes < best.bytes) best = latest;
  }
  return best;
}

/// The pairs of buffers that plan_in_order() would look at.
double comparisons_in_order(std::span<const Lifetime> buffers) {
  std::vector<double> listed;
  for (const Lifetime& buffer : buffers) {
    if (buffer.bytes == 0) continue;
    listed.resize(std::max<std::size_t>(listed.size(), buffer.last / period + 2));
    ++listed[buffer.first / period];
    --listed[buffer.last / period + 1];
  }
  std::partial_sum(listed.begin(), listed.end(), listed.begin());
  return std::inner_product(listed.begin(), listed.end(), listed.begin(), 0.0) / 2;
}

/// Earliest first, each in the smallest gap that holds it. It wastes more, but its time hardly depends on how many
/// buffers are needed at once.
ArenaPlan plan_by_time(std::span<const Lifetime> buffers) {
  Axes order = all_axes(std::ssize(buffers));
  std::ranges::stable_sort(order, {}, [&](std::int64_t index) { return buffers[index].first; });
  const auto size = [&](std::int64_t index) { return round_up(buffers[index].bytes, arena_alignment); };

  std::multimap<int, std::int64_t> live_by_last_step;
  std::multimap<std::int64_t, std::int64_t> gaps_by_size;
  ArenaPlan plan{std::vector<std::int64_t>(buffers.size())};
  for (const std::int64_t index : order) {
    if (size(index) == 0) continue;
    while (!live_by_last_step.empty() && live_by_last_step.begin()->first < buffers[index].first) {
      const std::int64_t done = live_by_last_step.extract(live_by_last_step.begin()).mapped();
      gaps_by_size.emplace(size(done), plan.offsets[done]);
    }
    live_by_last_step.emplace(buffers[index].last, index);
    if (const auto gap = gaps_by_size.lower_bound(size(index)); gap != gaps_by_size.end()) {
      plan.offsets[index] = gap->second;
      if (gap->first > size(index)) gaps_by_size.emplace(gap->first - size(index), gap->second + size(index));
      gaps_by_size.erase(gap);
    } else {
      plan.offsets[index] = plan.bytes;
      plan.bytes += size(index);
    }
  }
  return plan;
}

}  // namespace

ArenaPlan plan_arena(std::span<const Lifetime> buffers) {
  // Only a graph with thousands of buffers needed at once goes over this.
  const double affordable = 2e6 + 1000 * static_cast<double>(buffers.size());
  const auto attempts = static_cast<int>(std::min(affordable / (comparisons_in_order(buffers) + 1), 32.0));
  ArenaPlan plan = attempts > 0 ? plan_by_size(buffers, attempts) : plan_by_time(buffers);
  plan.buffers.assign(buffers.begin(), buffers.end());
  return plan;
}

}  // namespace inferfuse
