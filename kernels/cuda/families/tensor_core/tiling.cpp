#include "kernels/cuda/families/tensor_core/tiling.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "kernels/cuda/codegen/buckets.h"
#include "kernels/cuda/codegen/hopper/limits.h"
#include "kernels/cuda/codegen/shortlist.h"
#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda::tensor_core {
namespace {

constexpr std::int64_t max_stages = 12;

std::int64_t tiles_across(const Workload& work, const Tiling& t) {
  return ceil_div(work.columns, t.columns * t.multicast);
}

/// A cluster's tiles count as one.
std::int64_t tile_count(const Workload& work, const Tiling& t) {
  return work.batches * ceil_div(work.rows, t.rows) * tiles_across(work, t);
}

bool can_stage(const Workload& work, const Tiling& t) {
  return work.staged_bytes > 0 && t.finished_columns() * work.staged_bytes % 32 == 0;
}

std::int64_t weight_tile_bytes(const Workload& work, const Tiling& t) {
  return (work.three_products ? 2 : 1) * t.columns * work.step_bytes;
}

std::int64_t accumulators(const Tiling& t) { return t.rows * t.columns / (t.warpgroups * warpgroup_threads); }

std::int64_t registers(const Workload& work, const Tiling& t) {
  return work.three_products ? 3 * accumulators(t) + 64 : accumulators(t) + 32;
}

/// Whether the choices go together, and fit the registers.
bool is_coherent(const Workload& work, const Tiling& t) {
  if (accumulators(t) > 128 || registers(work, t) > register_limit(t.threads(), t.occupancy)) return false;
  const std::int64_t patches = t.columns / 16;
  if (t.products > 1 && (t.split > 1 || patches % t.products != 0)) return false;
  if (t.split > 1 && (t.teams > 1 || t.multicast > 1 || t.resident || t.split > work.steps)) return false;
  if (t.split > 1 && (t.split > patches ? t.split % patches != 0 || t.split > 4 * patches : patches % t.split != 0))
    return false;
  if (t.multicast > 1 && ceil_div(work.columns, t.columns) % t.multicast != 0) return false;
  if (t.multicast > 1 && (t.occupancy > 1 || work.steps < 4 || t.rows * t.columns < 64 * 128)) return false;
  if (t.finished_columns() % work.column_group != 0) return false;
  if (work.span > 0 && (t.columns != work.span || t.multicast > 1)) return false;
  if (t.rows > wgmma_rows && work.rows <= t.rows / 2) return false;
  // Other widths than powers of two are for where they leave nothing over.
  const std::int64_t covered = round_up(work.columns, t.products * wgmma_column_unit);
  if (t.columns > covered || (!std::has_single_bit<std::uint64_t>(t.columns) && covered % t.columns != 0)) return false;
  if (work.three_products && t.rows > t.warpgroups * wgmma_rows) return false;
  return (work.shared_weights || !t.resident) && (can_stage(work, t) || !t.staged);
}

/// Sets the grid and the stages. Returns false if the tiling does not fit or gains nothing over a simpler one.
bool allocate(const Workload& work, Tiling& t, const Target& target) {
  const std::int64_t tiles = tile_count(work, t);
  const std::int64_t clusters = cluster_count(work, t, work.batches, work.rows, target).pin();
  if (clusters == 0 || (t.split > 1 && clusters < tiles)) return false;
  const std::int64_t turns = ceil_div(tiles, clusters);
  if (turns == 1 && (t.teams > 1 || t.resident)) return false;
  // Direct stores only beat staged ones where latency is all.
  if (can_stage(work, t) && !t.staged && (turns > 1 || t.rows * t.finished_columns() > 64 * 64)) return false;
  t.blocks = clusters * t.cluster_blocks();

  const std::int64_t steps = ceil_div(work.steps, t.split);
  const std::int64_t weight_tile = weight_tile_bytes(work, t);
  const std::int64_t stage = t.rows * work.step_bytes + (t.resident ? 0 : weight_tile);
  const std::int64_t staging = t.staged ? t.teams * t.rows * t.finished_columns() * work.staged_bytes : 0;
  const std::int64_t mailboxes = t.split > 1 ? t.rows * t.columns * 4 : 0;
  const std::int64_t fixed =
      (t.resident ? round_up(steps * weight_tile, 1024) : 0) + round_up(staging + mailboxes + 512, 1024);
  t.stages = std::min({(target.shared_bytes_per_block(t.occupancy) - fixed) / stage, steps * turns, max_stages});
  t.shared_bytes = fixed + round_up(t.stages * stage, 1024);
  // If everything fits in half the room, a higher occupancy describes the same kernel.
  const bool has_twin = turns == 1 && t.occupancy < 4 && t.multicast == 1 &&
                        t.shared_bytes <= target.shared_bytes_per_block(t.occupancy + 1) &&
                        registers(work, t) <= register_limit(t.threads(), t.occupancy + 1);
  return !has_twin && t.stages >= std::min<std::int64_t>(steps * turns, steps > 2 ? 3 : 2);
}

bool has_large_weights(const Workload& work) { return work.columns * work.steps * work.step_bytes > 1 << 20; }

bool is_transformer_layer(const Workload& work) {
  return work.is_matmul && !work.three_products && has_large_weights(work);
}

/// What a transformer's product loses beyond the model below, among neighbours that have large weights to fetch too.
/// It is fitted to whole runs of BERT for 16 to 960 rows on an H100.
double cycles_among_layers(const Workload& work, const Tiling& t, double step, const Target& target) {
  if (!is_transformer_layer(work)) return 0;
  const auto real = [](std::int64_t n) { return static_cast<double>(n); };
  const std::int64_t tiles = tile_count(work, t) * t.cluster_blocks();
  const double share = std::min(real(std::min(t.blocks, tiles)) / real(target.multiprocessors), 1.0);
  // The next kernel fetches its weights early only where it finds room, and it needs about half of the GPU.
  // A few blocks leave it that even if each fills its multiprocessor.
  const double crowding = 3300 * std::clamp(4 * share - 2, 0.0, 1.0) +
                          (t.occupancy == 1 && 10 * t.blocks > 3 * target.multiprocessors ? 1150 : 0);
  // Blocks that start early bunch up on the multiprocessors that are free.
  const double bunching = t.occupancy > 1 ? 0.37 * real(ceil_div(work.steps, t.split)) * step * share : 0;
  // The copy engine takes about eight cycles for each row of a box, however short. Direct stores are slower still.
  const std::int64_t row_bytes = t.finished_columns() * work.staged_bytes;
  const std::int64_t tiles_each = ceil_div(tiles, target.multiprocessors);
  const double storing = t.staged ? 8 * real(tiles_each * t.rows * row_bytes * (1 + work.residuals)) *
                                        (1 / real(vector_width(row_bytes, 128)) - 1.0 / 128)
                                  : 1500;
  return crowding + bunching + storing + (t.resident ? 1600 : 0) + 580 * std::log2(real(t.split));
}

/// The cycles of the busiest multiprocessor. The constants are fitted to an H100.
double estimate(const Workload& work, const Tiling& t, const Target& target) {
  const auto real = [](std::int64_t n) { return static_cast<double>(n); };
  const std::int64_t tiles = tile_count(work, t) * t.cluster_blocks();
  const double load = real(ceil_div(tiles, target.multiprocessors));
  const double turns = real(ceil_div(tiles, t.blocks));
  const double steps = real(ceil_div(work.steps, t.split));

  // A narrow product is bound by reading shared memory.
  const double products =
      real(t.rows / wgmma_rows * (work.three_products ? 6 * t.columns : std::max(2 * t.columns, 64 + t.columns)));
  const double receiving = real(t.rows * work.step_bytes + (t.resident ? 0 : weight_tile_bytes(work, t))) / 64;
  const double step = std::max(products * real(work.step_bytes) / step_bytes, receiving) * (t.multicast > 1 ? 1.02 : 1);
  // Three products leave the tensor cores idle between steps.
  const double pause = work.three_products ? real(200 + t.columns) / real(t.warpgroups) : 0;
  const double step_latency = std::max({step + pause, 900 / real(std::max<std::int64_t>(t.stages - 1, 1)), 130.0});

  const double results = real(t.rows * t.finished_columns());
  const double traffic = results * real((work.staged_bytes > 0 ? work.staged_bytes : 2) * (1 + work.residuals)) / 32;
  // A direct store of bytes fills only a quarter of each sector that it touches.
  const double store = t.staged ? 1 : work.staged_bytes == 1 ? 30 : 4;
  const double arithmetic = results * (work.cost_per_result + store) / 128;
  const double epilogue = arithmetic * (t.warpgroups > 1 ? 1.2 : 1.6) + 300 + real(work.residuals) * 200;
  const double exchange = t.split > 1 ? 500 + real(t.rows * t.columns) / 4 : 0;

  const double throughput = load * std::max({steps * step, steps * receiving + traffic, arithmetic}) + epilogue;
  const double latency = std::max(turns * steps * step_latency + epilogue,
                                  std::ceil(turns / real(t.teams)) * (steps * step_latency + epilogue));
  // Weights that do not fit the ring are loaded late, but a block that fills the multiprocessor keeps the next kernel
  // out. Free sizes make a kernel slower to start, so that costs more, unless large weights need the deepest ring.
  const double keeping_out = work.is_bucket && !has_large_weights(work) ? 700 : 200;
  const double start =
      2500 + (t.occupancy == 1 ? keeping_out : 0) + (t.stages < std::min<double>(steps, 8) && turns == 1 ? 600 : 0);
  const double preparing =
      (t.resident ? steps * real(weight_tile_bytes(work, t)) / 45 : 0) + (t.multicast > 1 ? 250 : 0);
  // Each column of tiles reads the left operand again, and all multiprocessors share the L2 cache's bandwidth.
  // Multicast spares a transformer's product nothing of that until it has many rows.
  const std::int64_t sharers = is_transformer_layer(work) && work.batches * work.rows <= 4096 ? 1 : t.multicast;
  const double rereading =
      real(tiles * t.rows * work.step_bytes) * steps / real(140 * sharers * target.multiprocessors);
  // A cluster lies within one group of multiprocessors, so wide ones leave some unused, and the last ones wait.
  const bool waits = t.split > 2 && 11 * t.blocks > 10 * target.multiprocessors * t.occupancy;
  return (waits ? latency : 0) + start + preparing + exchange + rereading + std::max(throughput, latency) +
         0.075 * std::min(throughput, latency) + cycles_among_layers(work, t, step, target);
}

/// Every tiling that fits the GPU.
std::vector<Tiling> all_tilings(const Workload& work, const Target& target) {
  std::vector<Tiling> tilings;
  for (std::int64_t columns = wgmma_column_unit; columns <= 256; columns += wgmma_column_unit) {
    for (const auto& [rows, warpgroups] : {std::pair{64, 1}, {128, 1}, {128, 2}, {192, 1}, {192, 3}, {256, 2}}) {
      tilings.push_back({rows, columns, warpgroups, work.products});
    }
  }
  const auto vary = [&]<class T>(T Tiling::* choice, const std::vector<std::type_identity_t<T>>& others) {
    for (std::size_t i = 0, count = tilings.size(); i < count; ++i) {
      for (const T other : others) {
        Tiling varied = tilings[i];
        varied.*choice = other;
        if (is_coherent(work, varied)) tilings.push_back(varied);
      }
    }
  };
  std::erase_if(tilings, [&](const Tiling& t) { return !is_coherent(work, t); });
  vary(&Tiling::teams, {2});
  vary(&Tiling::split, {2, 4, 8});
  vary(&Tiling::multicast, {2});
  vary(&Tiling::occupancy, {2, 3, 4});
  vary(&Tiling::resident, {true});
  vary(&Tiling::staged, {true});

  Workload lower_in_bucket = work;
  lower_in_bucket.rows = ceil_div(2 * work.rows, 3);
  std::vector<Tiling> fitting;
  for (Tiling& tiling : tilings) {
    if (!allocate(work, tiling, target)) continue;
    tiling.cycles = estimate(work, tiling, target);
    // What fills the GPU exactly at the top of a bucket may leave much of it idle lower down.
    if (work.is_bucket) tiling.cycles += estimate(lower_in_bucket, tiling, target);
    fitting.push_back(tiling);
  }
  return fitting;
}

}  // namespace

std::int64_t Tiling::threads() const { return teams * warpgroups * warpgroup_threads + warp_threads; }

std::int64_t Tiling::finished_columns() const { return std::max<std::int64_t>(columns / products / split, 16); }

std::string Tiling::name() const {
  std::string text =
      fmt::format("{}x{} teams {}x{} stages {} occupancy {}", rows, columns, teams, warpgroups, stages, occupancy);
  if (split > 1) text += fmt::format(" split {}", split);
  if (multicast > 1) text += " multicast";
  return text + (resident ? " resident" : "") + (staged ? "" : " direct");
}

std::vector<Tiling> promising_tilings(const Workload& work, const Target& target) {
  std::vector<Tiling> tilings = all_tilings(work, target);
  const std::int64_t most_parts = target.split.kind == Split::Kind::none ? 1 : target.split.parts;
  if (most_parts > 0) std::erase_if(tilings, [&](const Tiling& t) { return t.split > most_parts; });
  const auto is_whole = [](const Tiling& t) { return t.split == 1; };
  if (target.split.kind == Split::Kind::cluster && !std::ranges::all_of(tilings, is_whole))
    std::erase_if(tilings, is_whole);
  return shortlist(std::move(tilings), target.breadth, 0.04, [](const Tiling& t) {
    return std::tuple(t.rows * t.columns, t.cluster_blocks(), t.teams, t.occupancy > 1);
  });
}

Size cluster_count(const Workload& work, const Tiling& t, const Size& batches, const Size& rows, const Target& target) {
  const std::int64_t across = tiles_across(work, t);
  const std::int64_t room = target.multiprocessors * t.occupancy / t.cluster_blocks();
  return smaller(batches * ceil_div(rows, t.rows) * across, t.resident ? room - room % across : room);
}

}  // namespace inferfuse::cuda::tensor_core
