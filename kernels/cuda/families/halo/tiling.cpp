#include "kernels/cuda/families/halo/tiling.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "kernels/cuda/codegen/hopper/limits.h"
#include "kernels/cuda/codegen/shortlist.h"
#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda::halo {
namespace {

/// The accelerator's limit on each side of a box.
constexpr std::int64_t max_box = 256;
constexpr std::int64_t max_accumulators = 128;

/// Tiles of one kind have the same filters and phase.
std::int64_t kinds(const Workload& work, const Tiling& t) {
  return work.groups * ceil_div(work.filters, t.columns) * work.phases();
}

std::int64_t places(const Workload& work, const Tiling& t) {
  return ceil_div(work.x.sites(), t.width) * ceil_div(work.y.sites(), t.height) * work.z.sites() * work.images;
}

std::int64_t tile_count(const Workload& work, const Tiling& t) { return kinds(work, t) * places(work, t); }

std::int64_t patch_count(const Workload& work, const Tiling& t) { return work.z.taps() * t.chunks(work); }

std::int64_t patch_bytes(const Workload& work, const Tiling& t) {
  return work.x.stride() * round_up(t.patch_height(work) * t.comb_width(work), 8) * t.chunk_bytes;
}

/// Sets the stages. Returns false if the tiling does not fit or gains nothing over a simpler one.
bool allocate(const Workload& work, Tiling& t, const Target& target) {
  const std::int64_t accumulators = t.width * t.height * t.columns / (t.warpgroups * warpgroup_threads);
  const bool takes_statistics = work.norm_channels > 0;
  if (accumulators > max_accumulators || accumulators + 40 > register_limit(t.threads(), t.occupancy)) return false;
  if (takes_statistics && t.columns % work.norm_channels != 0) return false;
  if (t.comb_width(work) * work.x.stride() > max_box || t.patch_height(work) > max_box) return false;
  const std::int64_t blocks = t.blocks(work, places(work, t), target).pin();
  if (blocks == 0) return false;
  const std::int64_t turns = ceil_div(tile_count(work, t), blocks);
  if (turns == 1 && t.teams > 1) return false;

  t.staged = work.staged_bytes > 0 && t.columns * work.staged_bytes % 32 == 0;
  const std::int64_t staging = t.staged           ? t.teams * t.width * t.height * t.columns * work.staged_bytes
                               : takes_statistics ? t.threads() / warp_threads * t.columns * 8
                                                  : 0;
  const std::int64_t tap_bytes = t.columns * t.chunk_bytes;
  const std::int64_t taps = patch_count(work, t) * work.y.taps() * work.x.taps();
  const std::int64_t most_patches = std::min<std::int64_t>(patch_count(work, t) * turns, 6);
  // Each of the three kinds of tile may have to be aligned, and the barriers follow.
  const std::int64_t slack = 3 * 1024;
  const std::int64_t room = target.shared_bytes_per_block(t.occupancy) - staging - slack;
  const std::int64_t least_patches = std::min<std::int64_t>(most_patches, 2);
  const std::int64_t spare = room - least_patches * patch_bytes(work, t);
  // A ring of weights covers the cache's latency with 64 KiB.
  t.weight_stages =
      t.resident ? taps : std::min({spare / tap_bytes, std::max<std::int64_t>(65536 / tap_bytes, 4), std::int64_t{16}});
  if (t.weight_stages * tap_bytes > spare || (!t.resident && (t.weight_stages < 3 || t.weight_stages >= taps)))
    return false;
  t.patch_stages = std::min((room - t.weight_stages * tap_bytes) / patch_bytes(work, t), most_patches);
  t.shared_bytes =
      (t.patch_stages * patch_bytes(work, t) + t.weight_stages * tap_bytes + staging + slack) / 1024 * 1024;
  return true;
}

/// The cycles of the busiest multiprocessor. The constants are estimates for Hopper, and those of the start are fitted.
double estimate(const Workload& work, const Tiling& t, const Target& target) {
  const auto real = [](std::int64_t n) { return static_cast<double>(n); };
  const std::int64_t tiles = tile_count(work, t);
  const double load = real(ceil_div(tiles, target.multiprocessors));
  const double turns = real(ceil_div(tiles, t.blocks(work, places(work, t), target).pin()));
  const std::int64_t strips = t.width * t.height / wgmma_rows;
  const std::int64_t plane_taps = work.y.taps() * work.x.taps();
  const std::int64_t taps = patch_count(work, t) * plane_taps;

  // A narrow product is bound by reading shared memory, which the copies into it take from as well.
  const std::int64_t instructions = strips * work.z.taps() * plane_taps * ceil_div(work.pixel_bytes(), slice_bytes);
  const double weights = real(taps * t.columns * t.chunk_bytes);
  const double bytes = real(patch_count(work, t) * patch_bytes(work, t)) + (t.resident ? 0 : weights);
  const double products =
      std::max(real(instructions * t.columns) / 2, real(instructions) * (16 + real(t.columns) / 4) + bytes / 128);
  // The accelerator moves a short row no faster than one of 64 bytes.
  const double receiving = bytes * std::max(1.0, 64 / real(t.chunk_bytes)) / 36;
  const double issuing = real(t.resident ? taps / work.x.taps() : taps) * 130;
  const double starved = t.patch_stages < std::min<double>(3, real(patch_count(work, t)) * turns) ? 1.04 : 1;
  const double main_loop = std::max({products, receiving, issuing}) * starved;

  const double results = real(t.width * t.height * t.columns);
  const double epilogue =
      results * (work.cost_per_result + (t.staged ? 1 : 4)) / 128 * (t.warpgroups > 1 ? 1.2 : 1.6) + 400;
  const double throughput = load * std::max(products, receiving) * starved + epilogue;
  const double latency =
      std::max(turns * main_loop + epilogue, std::ceil(turns / real(t.teams)) * (main_loop + epilogue));
  // A block that fills the multiprocessor keeps the next kernel's out, and needlessly short chunks arrive late.
  const double delay =
      (t.occupancy == 1 ? 100 : 0) + (t.chunk_bytes < 64 && work.pixel_bytes() > t.chunk_bytes ? 200 : 0);
  const double start =
      2500 + delay + real(patch_bytes(work, t)) / 36 + (t.resident ? weights / 72 / real(t.occupancy) : 0);
  // Free sizes make each patch take longer to address.
  const double addressing = work.is_bucket ? 300 * real(patch_count(work, t)) * turns : 0;
  return start + addressing + std::max(throughput, latency) + 0.1 * std::min(throughput, latency);
}

/// The widths of tile that waste few of the tensor cores' columns. None takes filters of two groups.
std::vector<std::int64_t> column_choices(const Workload& work) {
  const std::int64_t covered = round_up(work.filters, wgmma_column_unit);
  std::vector<std::int64_t> choices;
  for (std::int64_t columns = std::min<std::int64_t>(covered, 256); columns > 0; columns -= wgmma_column_unit) {
    const bool may_overhang = work.groups == 1 && std::has_single_bit<std::uint64_t>(columns);
    if (covered % columns == 0 || may_overhang) choices.push_back(columns);
  }
  return choices;
}

/// Calls `visit` with each tiling that fits the GPU, until it returns false.
template <class Visitor>
void for_each_tiling(const Workload& work, const Target& target, const Visitor& visit) {
  const std::int64_t depth_bytes = round_up(work.pixel_bytes(), slice_bytes);
  for (const std::int64_t columns : column_choices(work)) {
    for (const std::int64_t chunk_bytes : {128, 64, 32}) {
      if (chunk_bytes >= 2 * depth_bytes) continue;
      // Halving a chunk of 64 one-byte channels would only double the accelerator's rows and the waits.
      if (work.element_bytes == 1 && chunk_bytes == 32 && depth_bytes % 64 == 0) continue;
      for (const auto& [across, down] :
           {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {4, 2}, {5, 1}, {3, 1}, {3, 2}}) {
        if (work.is_line && down > 1) continue;
        for (const auto& [warpgroups, teams] : {std::pair{1, 1}, {1, 2}, {2, 1}, {2, 2}, {3, 1}}) {
          if (across * down % warpgroups != 0) continue;
          for (const auto& [resident, occupancy] : {std::pair{true, 1}, {true, 2}, {false, 1}, {false, 2}}) {
            Tiling tiling{across * work.strip_width(),
                          down * work.strip_height(),
                          columns,
                          chunk_bytes,
                          warpgroups,
                          teams,
                          resident,
                          occupancy};
            if (allocate(work, tiling, target) && !visit(tiling)) return;
          }
        }
      }
    }
  }
}

}  // namespace

std::int64_t Tiling::threads() const { return teams * warpgroups * warpgroup_threads + 2 * warp_threads; }

Size Tiling::blocks(const Workload& work, const Size& places, const Target& target) const {
  const std::int64_t most = target.multiprocessors * occupancy;
  const bool keeps_kind = resident || work.norm_channels > 0;
  return smaller(kinds(work, *this) * places,
                 keeps_kind ? most - most % (kinds(work, *this) * work.images_apart) : most);
}

std::string Tiling::name(const Workload& work) const {
  return fmt::format("{}x{}x{} chunk {} teams {}x{} stages {} occupancy {}{}", height, width, columns,
                     chunk_channels(work), teams, warpgroups, patch_stages, occupancy, resident ? " resident" : "");
}

bool can_tile(const Workload& work, const Target& target) {
  bool found = false;
  for_each_tiling(work, target, [&](const Tiling&) { return !(found = true); });
  return found;
}

std::vector<Tiling> promising_tilings(const Workload& work, const Target& target, std::int64_t count) {
  std::vector<Tiling> tilings;
  for_each_tiling(work, target, [&](Tiling tiling) {
    tiling.cycles = estimate(work, tiling, target);
    tilings.push_back(tiling);
    return true;
  });
  return shortlist(std::move(tilings), count, 0.08,
                   [](const Tiling& t) { return std::tuple(t.width * t.height, t.columns, t.teams, t.occupancy); });
}

}  // namespace inferfuse::cuda::halo
