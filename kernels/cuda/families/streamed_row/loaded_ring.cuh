#pragma once

#include "kernels/cuda/device/hopper/barrier.cuh"

namespace inferfuse {

/// A Ring for buffers that each thread reads with loads of its own. A Ring's buffer is given back by one lane of each
/// warp, which racecheck takes for a race with the others. Here every thread gives it back, through one of the block's
/// numbered barriers, which count a whole warp at once.
template <int Stages, int Threads>
class LoadedRing {
 public:
  static_assert(Stages < 16, "a block has 16 barriers, and __syncthreads takes the first");

  static constexpr int stage(uint32 item) { return item % Stages; }

  /// Called by a whole warp.
  __forceinline__ void initialise() {
    if (lane_index() < Stages) full_[lane_index()].initialise(1);
  }

  /// Called by the whole of the warp that fills the buffers.
  static __forceinline__ void await_room(uint32 item) {
    if (item >= Stages) asm volatile("bar.sync %0, %1;" ::"r"(stage(item) + 1), "n"(Threads) : "memory");
  }
  /// The barrier on which the item's copies complete.
  __forceinline__ Barrier& arrival(uint32 item) { return full_[stage(item)]; }

  __forceinline__ void await(uint32 item) const { full_[stage(item)].wait(item / Stages); }
  /// Called by all other warps. Nobody waits for the buffers of the last items.
  static __forceinline__ void release(uint32 item, uint32 items) {
    if (item + Stages < items) asm volatile("bar.arrive %0, %1;" ::"r"(stage(item) + 1), "n"(Threads) : "memory");
  }

 private:
  Barrier full_[Stages];
};

}  // namespace inferfuse
