// What the host must know of Hopper's tensor cores to plan for them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "graph/tensors/shape.h"

namespace inferfuse::cuda {

constexpr std::int64_t warp_threads = 32;
constexpr std::int64_t warpgroup_threads = 128;
constexpr std::int64_t wgmma_rows = 64;
/// A product's width is a multiple of this, up to 256.
constexpr std::int64_t wgmma_column_unit = 16;
/// The bytes of depth that one step of a main loop takes: a swizzled row.
constexpr std::int64_t step_bytes = 128;
/// Those that one instruction takes.
constexpr std::int64_t slice_bytes = 32;

/// The registers that a thread may have if `blocks` blocks are to share a multiprocessor. Each quarter of it has 512
/// per lane for its warps.
constexpr std::int64_t register_limit(std::int64_t threads, std::int64_t blocks) {
  return std::min<std::int64_t>(512 / ceil_div(threads / warp_threads * blocks, 4) / 8 * 8, 255);
}

}  // namespace inferfuse::cuda
