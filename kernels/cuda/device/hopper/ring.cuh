#pragma once

#include "kernels/cuda/device/hopper/barrier.cuh"

namespace inferfuse {

/// The barriers of a circular queue of Stages buffers, which one thread fills through the copy engine and some warps
/// read. Both sides count the items that have passed; item `i` lies in buffer `i % Stages`.
/// With Blocks > 1 the blocks of a cluster fill each other's buffers, so a buffer is free once all have read it.
template <int Stages, int Blocks = 1>
class Ring {
 public:
  static constexpr int stage(uint32 item) { return item % Stages; }

  /// Called by a whole warp.
  __forceinline__ void initialise(int reading_warps) {
    if (lane_index() < Stages) {
      full_[lane_index()].initialise(1);
      free_[lane_index()].initialise(reading_warps * Blocks);
    }
  }

  /// Waits until the item's buffer is free.
  __forceinline__ void await_room(uint32 item) const { free_[stage(item)].wait(item / Stages - 1); }
  /// Also announces the bytes that will fill it.
  __forceinline__ void reserve(uint32 item, int bytes) {
    await_room(item);
    full_[stage(item)].arrive_expecting(bytes);
  }
  /// The barrier on which the item's copies complete.
  __forceinline__ Barrier& arrival(uint32 item) { return full_[stage(item)]; }

  __forceinline__ void await(uint32 item) const { full_[stage(item)].wait(item / Stages); }
  /// Called by each reading warp as a whole.
  __forceinline__ void release(uint32 item) {
    if constexpr (Blocks == 1) {
      if (lane_index() == 0) free_[stage(item)].arrive();
    } else {
      if (lane_index() < Blocks) free_[stage(item)].arrive_in_block(lane_index());
    }
  }

 private:
  Barrier full_[Stages];
  Barrier free_[Stages];
};

}  // namespace inferfuse
