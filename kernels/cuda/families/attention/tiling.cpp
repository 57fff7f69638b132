#include "kernels/cuda/families/attention/tiling.h"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/cuda/codegen/hopper/limits.h"

namespace inferfuse::cuda::attention {
namespace {

constexpr std::int64_t long_sequence = 1024;
constexpr std::int64_t most_streaming_stages = 4;
constexpr std::int64_t widest_tile = 208;

/// Sets the stages, the shared memory and the occupancy. Returns whether the tiling fits.
bool allocate(Tiling& tiling, const Attention& nodes, std::int64_t keys, const Target& target) {
  const std::int64_t key_chunks = ceil_div(nodes.queries().sizes().back().pin(), chunk);
  const std::int64_t value_chunks = ceil_div(nodes.values().sizes().back().pin(), chunk);
  const std::int64_t registers = tiling.keys / 2 + value_chunks * 32 + 32;
  const std::int64_t stage_bytes = (key_chunks + value_chunks) * tiling.keys * step_bytes;
  const std::int64_t fixed_bytes =
      ((tiling.streams ? 2 : 1) * key_chunks + value_chunks) * tiling.warpgroups * wgmma_rows * step_bytes + 1024;
  tiling.stages = tiling.streams
                      ? std::min((target.shared_bytes_per_block(1) - fixed_bytes) / stage_bytes, most_streaming_stages)
                      : std::min<std::int64_t>(ceil_div(keys, tiling.keys), 2);
  tiling.shared_bytes = fixed_bytes + tiling.stages * stage_bytes;
  if (tiling.streams) {
    tiling.occupancy = 1;
    // A tile's rounded weights lie beside its scores.
    return tiling.stages >= 2 && registers + tiling.keys / 4 <= tiling.consumer_registers();
  }
  const auto fits = [&](std::int64_t blocks) {
    return tiling.shared_bytes <= target.shared_bytes_per_block(blocks) &&
           registers <= register_limit(tiling.threads(), blocks);
  };
  while (fits(tiling.occupancy + 1)) ++tiling.occupancy;
  return tiling.occupancy > 0;
}

/// The keys in even tiles. The most promising comes first.
std::vector<Tiling> tilings(const Attention& nodes, const Target& target) {
  const Sizes& scores = nodes.softmax->output().sizes();
  const Size queries = element_count(std::span(scores).first(scores.size() - 1));
  const auto each_gets = [&](std::int64_t count) { return reaches(queries, count * target.multiprocessors, target); };
  // Where the keys vary, one kernel serves any number. For many short sequences, its tiles leave room for three blocks.
  const Size& given_keys = nodes.keys().sizes().back();
  const bool keys_vary = varies(given_keys, target);
  const std::int64_t keys = keys_vary ? long_sequence : given_keys.pin();
  const std::int64_t narrow = nodes.head_width() <= chunk ? 112 : 64;
  const bool is_short = keys_vary && !reaches(given_keys, long_sequence, target);
  // A few short texts are all latency, so they take the narrowest tile that holds them. In a batch, those are the
  // products' first bucket.
  const bool is_alone = element_count(std::span(scores).first(scores.size() - 2)).is_constant();
  const auto are_few = [&] {
    return is_alone ? !each_gets(8) : queries <= first_bucket_rows * queries.known_divisor();
  };
  const bool is_tiny = is_short && are_few() && given_keys <= 64;
  // With quantised weights, a single tile spares a survey of the keys.
  const bool is_quantised = nodes.quantiser != nullptr;
  const std::int64_t usual = is_quantised && keys <= widest_tile           ? widest_tile
                             : is_tiny                                     ? 64
                             : is_short && each_gets(128) && !is_quantised ? narrow
                                                                           : 128;
  std::vector<Tiling> list;
  const auto offer = [&](std::int64_t warpgroups, std::int64_t widest, bool streams) {
    if (streams && is_quantised) return;
    if (std::ssize(list) >= target.breadth || (warpgroups > 1 && nodes.queries().sizes().rbegin()[1] <= wgmma_rows))
      return;
    Tiling tiling{warpgroups, round_up(ceil_div(keys, ceil_div(keys, widest)), wgmma_column_unit), streams};
    const auto is_same = [&](const Tiling& t) { return t.name() == tiling.name(); };
    if (std::ranges::none_of(list, is_same) && allocate(tiling, nodes, keys, target)) list.push_back(tiling);
  };
  // Large blocks are fastest over a long sequence, if there are enough. Smaller ones skip more of what a mask hides.
  if (!is_short && keys >= long_sequence && each_gets(64)) {
    if (!nodes.has_spans() && each_gets(128)) offer(3, 128, true);
    offer(2, 128, true);
  }
  for (const std::int64_t warpgroups : {1, 2}) {
    for (const std::int64_t widest : {usual, std::int64_t{usual == 64 ? 128 : 64}, widest_tile})
      offer(warpgroups, widest, false);
  }
  if (std::ssize(list) >= target.breadth || !each_gets(64)) return list;
  for (const auto& [warpgroups, widest] : {std::pair{3, 128}, {3, 96}, {2, 128}, {2, int{widest_tile}}})
    offer(warpgroups, widest, true);
  return list;
}

/// Adds those that load a head's keys only once, where there are enough heads to fill the GPU that way.
std::vector<Tiling> with_passes(std::vector<Tiling> list, const Attention& nodes, const Target& target) {
  if (varies(nodes.softmax->output().graph(), target) || nodes.has_spans()) return list;
  const Shape& scores = nodes.softmax->output().shape();
  const std::int64_t heads = element_count(std::span(scores).first(scores.size() - 2));
  const std::size_t count = list.size();
  for (std::size_t i = 0; i < count; ++i) {
    Tiling tiling = list[i];
    tiling.passes = ceil_div(scores.rbegin()[1], tiling.warpgroups * wgmma_rows);
    const std::int64_t held_tiles = nodes.quantiser != nullptr ? 1 : tiling.stages;
    if (tiling.passes > 1 && !tiling.streams && held_tiles * tiling.keys >= scores.back() &&
        heads > target.multiprocessors / 2)
      list.push_back(tiling);
  }
  if (list.size() > count && heads >= 2 * target.multiprocessors) std::swap(list[0], list[count]);
  return list;
}

}  // namespace

std::int64_t Tiling::threads() const { return (warpgroups + (streams ? 1 : 0)) * warpgroup_threads; }

std::int64_t Tiling::consumer_registers() const {
  return (register_limit(threads(), 1) * (warpgroups + 1) - producer_registers) / warpgroups / 8 * 8;
}

std::string Tiling::name() const {
  return fmt::format("{}x{}{}", warpgroups * wgmma_rows, keys, passes > 1 ? " in passes" : streams ? " streaming" : "");
}

std::vector<Tiling> promising_tilings(const Attention& nodes, const Target& target) {
  return with_passes(tilings(nodes, target), nodes, target);
}

}  // namespace inferfuse::cuda::attention
