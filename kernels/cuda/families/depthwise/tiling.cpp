#include "kernels/cuda/families/depthwise/tiling.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "kernels/cuda/codegen/hopper/limits.h"
#include "kernels/cuda/codegen/shortlist.h"

namespace inferfuse::cuda::depthwise {
namespace {

constexpr std::int64_t element_bytes = 2;
constexpr std::int64_t max_occupancy = 6;
/// Unrolled code beyond this outgrows the instruction cache, and takes long to compile.
constexpr std::int64_t max_unrolled_products = 3000;

std::int64_t covered(const WindowAxis& window, std::int64_t outputs) {
  return (outputs - 1) * window.stride + window.size;
}

std::vector<Cut> cuts_along(const ImageAxis& axis, std::initializer_list<std::int64_t> pieces) {
  std::vector<Cut> cuts;
  for (const std::int64_t piece : pieces) {
    for (const std::int64_t count : {1, 2, 4, 7, 8}) {
      const std::int64_t tile = piece * count;
      if (piece > axis.output() || tile >= axis.output() + piece || tile > 32) continue;
      Cut cut{piece, tile, covered(axis.window, tile), 0, covered(axis.window, tile)};
      if (!axis.varies && tile >= axis.output() && axis.window.pad_before < cut.patch) {
        cut.box_start = axis.window.pad_before;
        cut.box = std::min(axis.input, cut.patch - cut.box_start);
      }
      cuts.push_back(cut);
    }
  }
  return cuts;
}

std::int64_t taps(const Workload& work) { return work.axes[0].window.size * work.axes[1].window.size; }
std::int64_t chunks(const Workload& work, const Tiling& t) { return ceil_div(work.channels, t.chunk); }
std::int64_t box_pixels(const Tiling& t) { return t.cuts[0].box * t.cuts[1].box; }

std::int64_t tile_count(const Workload& work, const Tiling& t) {
  return work.images * ceil_div(work.axes[0].output(), t.cuts[0].tile) *
         ceil_div(work.axes[1].output(), t.cuts[1].tile);
}

std::int64_t registers(const Workload& work, const Tiling& t) {
  const WindowAxis& down = work.axes[0].window;
  const std::int64_t sums = std::min(t.cuts[0].piece, ceil_div(down.size, down.stride)) * t.cuts[1].piece * t.vector;
  const std::int64_t expansion = work.depth > 0 ? t.chunk / 4 : 0;
  return (taps(work) + 1) * t.vector + expansion + std::max(sums + 4 * t.vector, 2 * expansion) + 32;
}

/// What a source's Shared struct takes, or a little more.
std::int64_t shared_bytes(const Workload& work, const Tiling& t) {
  const std::int64_t patch_pixels = t.cuts[0].patch * t.cuts[1].patch;
  if (work.depth == 0) return t.stages * round_up(patch_pixels * t.chunk * element_bytes, 128) + 128;
  const std::int64_t row_bytes = round_up(work.depth * element_bytes, work.step_bytes());
  return round_up((t.stages * round_up(box_pixels(t), wgmma_rows) + t.chunk) * row_bytes +
                      (patch_pixels + 1) * (t.chunk * element_bytes + 16) + 32,
                  1024);
}

/// Sets the grid and the stages. Returns false if the tiling does not fit.
bool allocate(const Workload& work, Tiling& t, const Target& target) {
  if (t.cuts[0].piece * t.cuts[1].piece * t.vector * taps(work) > max_unrolled_products) return false;
  const std::int64_t tiles = tile_count(work, t);
  for (t.occupancy = max_occupancy; t.occupancy > 0; --t.occupancy) {
    const std::int64_t per_chunk =
        std::clamp<std::int64_t>(target.multiprocessors * t.occupancy / chunks(work, t), 1, tiles);
    t.blocks = per_chunk * chunks(work, t);
    // An expansion's input buffer is free again while the filter runs, so one is enough.
    t.stages = work.depth == 0 && per_chunk < tiles ? 2 : 1;
    t.shared_bytes = shared_bytes(work, t);
    if (t.shared_bytes <= target.shared_bytes_per_block(t.occupancy) &&
        registers(work, t) <= register_limit(t.threads, t.occupancy)) {
      return true;
    }
  }
  return false;
}

/// The cycles of the busiest multiprocessor, from a count of instructions.
double estimate(const Workload& work, const Tiling& t, const Target& target) {
  const auto real = [](std::int64_t n) { return static_cast<double>(n); };
  const auto [down, across] = t.cuts;
  const double loads = real(covered(work.axes[0].window, down.piece) * covered(work.axes[1].window, across.piece));
  const double per_piece =
      real(down.piece * across.piece) * (real(t.vector) * (real(taps(work)) + work.cost_per_result) + 2) +
      loads * real(1 + t.vector) + 30;
  const std::int64_t pieces = down.tile / down.piece * (across.tile / across.piece);
  const std::int64_t team = t.chunk / t.vector;
  const double per_product =
      work.depth > 0 ? real(t.chunk) / 2 * work.cost_per_expansion + 30 + real(work.depth) / 4 : 0;
  const std::int64_t products = work.depth > 0 ? ceil_div(box_pixels(t), wgmma_rows) : 0;
  const double product_cycles = real(ceil_div(work.depth, 16) * (16 + t.chunk / 4));

  const double warps = real(t.threads / warp_threads);
  const double rounds = real(ceil_div(pieces, t.threads / team));
  const double busy_warps = std::min(warps * rounds, real(ceil_div(pieces * team, warp_threads)) + rounds - 1);
  const double issue = (busy_warps * per_piece + warps * 50) / 4 + real(products) * per_product;
  const double bytes_in = work.depth > 0 ? real(box_pixels(t) * std::max<std::int64_t>(work.depth, 32))
                                         : real(down.patch * across.patch * std::max<std::int64_t>(t.chunk, 32));
  const double traffic = (bytes_in + real(down.tile * across.tile * std::max<std::int64_t>(t.chunk, 24))) * 2 / 40;
  const double latency =
      rounds * per_piece * 1.6 + 200 +
      real(ceil_div(products, t.threads / warpgroup_threads)) * (2 * per_product + product_cycles + 100);

  const std::int64_t items = tile_count(work, t) * chunks(work, t);
  const double throughput =
      real(ceil_div(items, target.multiprocessors)) * (1.1 * std::max(issue, traffic) + 0.2 * std::min(issue, traffic));
  const double chain = real(ceil_div(items, t.blocks)) * latency;
  const double start = 2500 + bytes_in / 20 * real(std::min(t.occupancy, ceil_div(items, target.multiprocessors)));
  return start + std::max(throughput, chain) + 0.3 * std::min(throughput, chain);
}

}  // namespace

std::string Tiling::name() const {
  return fmt::format("{}x{}x{} pieces {}x{}x{} threads {} occupancy {}", cuts[0].tile, cuts[1].tile, chunk,
                     cuts[0].piece, cuts[1].piece, vector, threads, occupancy);
}

std::vector<Tiling> promising_tilings(const Workload& work, const Target& target) {
  std::vector<Tiling> tilings;
  const auto consider = [&](Tiling t) {
    if (t.chunk >= work.channels + 16 || !allocate(work, t, target)) return;
    t.cycles = estimate(work, t, target);
    tilings.push_back(t);
  };
  for (const Cut& down : cuts_along(work.axes[0], {1, 2, 4, 7})) {
    for (const Cut& across : cuts_along(work.axes[1], {1, 2, 4, 7})) {
      for (const std::int64_t chunk : {16, 32, 48, 64}) {
        for (const std::int64_t vector : {1, 2, 4}) {
          consider({{down, across}, chunk, vector, warpgroup_threads});
          consider({{down, across}, chunk, vector, 2 * warpgroup_threads});
        }
      }
    }
  }
  return shortlist(std::move(tilings), target.breadth * 3 / 4 + 1, 0.08,
                   [](const Tiling& t) { return std::tuple(t.chunk, t.vector, t.threads); });
}

}  // namespace inferfuse::cuda::depthwise
