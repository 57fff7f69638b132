// The tensor memory accelerator: one thread moves a whole tile. It reads zeros outside a tensor and writes nothing
// there.
#pragma once

#include "kernels/cuda/device/hopper/barrier.cuh"
#include "kernels/cuda/device/tile.cuh"

namespace inferfuse {

/// A position in a four-dimensional tensor map, innermost first.
struct Coordinates {
  int x, y, z, w;
};

/// The corner of a tile of results. Matrices may be stacked along two batch axes.
struct TilePlace {
  int row;
  int column;
  int inner_batch;
  int outer_batch;
};

__forceinline__ void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// Loads a box. If Multicast, it lands at the same place in each block of the cluster whose bit is set in `blocks`.
template <bool Multicast = false>
__forceinline__ void load_tile(void* tile, const TensorMap& map, Coordinates at, Barrier& barrier, uint16 blocks = 0) {
  if constexpr (Multicast) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(tile)),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier.address()), "h"(blocks)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(tile)),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier.address())
        : "memory");
  }
}

/// Loads what one tap sees of consecutive output pixels. `at` is (channel, x, y, image) of the first window's corner.
template <bool Multicast = false>
__forceinline__ void load_tap(void* tile, const TensorMap& map, Coordinates at, uint16 tap_x, uint16 tap_y,
                              Barrier& barrier, uint16 blocks = 0) {
  if constexpr (Multicast) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8}, %9;" ::"r"(shared_address(tile)),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier.address()), "h"(tap_x), "h"(tap_y),
        "h"(blocks)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(shared_address(tile)),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier.address()), "h"(tap_x), "h"(tap_y)
        : "memory");
  }
}

/// Loads a multiple of 16 adjacent bytes that will not be needed again, so the L2 cache may drop them first.
__forceinline__ void load_bytes_once(void* to, const void* from, int bytes, Barrier& barrier) {
  uint64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(shared_address(to)),
      "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(barrier.address()), "l"(policy)
      : "memory");
}

/// Brings a box into the L2 cache.
__forceinline__ void prefetch_tile(const TensorMap& map, Coordinates at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(at.x), "r"(at.y),
               "r"(at.z), "r"(at.w));
}

__forceinline__ void store_tile(const void* tile, const TensorMap& map, Coordinates at) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];" ::"r"(shared_address(tile)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

/// Makes this thread's stores since the last commit one group.
__forceinline__ void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but the latest Pending groups of this thread's stores have read their tiles.
template <int Pending = 0>
__forceinline__ void wait_until_stores_have_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/// Brings a multiple of 16 bytes into the L2 cache.
__forceinline__ void prefetch_bytes(const void* source, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes) : "memory");
}

}  // namespace inferfuse
