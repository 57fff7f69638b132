// What the host must know of Hopper's tensor cores to plan for them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "graph/shape.h"

namespace inferfuse::cuda {

constexpr std::int64_t warp_threads = 32;
constexpr std::int64_t warpgroup_threads = 128;
constexpr std::int64_t wgmma_rows = 64;
/// The widths that wgmma.cuh spells out.
constexpr auto wgmma_columns = std::to_array<std::int64_t>({16, 32, 48, 64, 96, 128, 144, 192, 256});
/// The bytes of depth that one step of a main loop takes: a swizzled row.
constexpr std::int64_t step_bytes = 128;

constexpr std::int64_t wgmma_columns_covering(std::int64_t columns) {
  return *std::ranges::lower_bound(wgmma_columns, std::min(columns, wgmma_columns.back()));
}

/// The registers that a thread may have if `blocks` blocks are to share a multiprocessor. Each quarter of it has 512
/// per lane for its warps.
constexpr std::int64_t register_limit(std::int64_t threads, std::int64_t blocks) {
  return std::min<std::int64_t>(512 / ceil_div(threads / warp_threads * blocks, 4) / 8 * 8, 255);
}

}  // namespace inferfuse::cuda
