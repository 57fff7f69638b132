// Split keys, also known as flash decoding. A few queries would leave most of the GPU idle, so the blocks of a head
// each take a part of its keys. They leave their sums in the workspace, and the last to finish joins them, in order.
#pragma once

#include "kernels/cuda/device/workspace.cuh"
#include "kernels/cuda/families/attention/softmax.cuh"

namespace inferfuse {

/// The one warp with queries calls it. `sums(i)` is its patch number `i`. Returns whether that and `softmax` now cover
/// all keys.
template <class P, int Patches>
__forceinline__ bool join_parts(const auto& arguments, uint32 block, OnlineSoftmax& softmax, const auto& sums) {
  struct Part {
    OnlineSoftmax::State states[warp_size];
    Patch<float> patches[Patches][warp_size];
  };
  if (P::blocks_per_head == 1) return true;
  const int lane = lane_index();
  const uint32 head = block / P::blocks_per_head;
  Part* const all = workspace_of<Part, P>(arguments);
  all[block].states[lane] = softmax.state();
#pragma unroll
  for (int i = 0; i < Patches; ++i) all[block].patches[i][lane] = sums(i);
  __threadfence();
  __syncwarp();
  // The count goes back to zero as it passes the last.
  const uint32 last = P::blocks_per_head - 1;
  const bool is_last = lane == 0 && atomicInc(reinterpret_cast<uint32*>(arguments.counters) + head, last) == last;
  if (!__shfl_sync(whole_warp, is_last, 0)) return false;
  __threadfence();
  __syncwarp();

  softmax = {};
#pragma unroll
  for (int i = 0; i < Patches; ++i) sums(i) = {};
#pragma unroll 2
  for (int index = 0; index < P::blocks_per_head; ++index) {
    const Part& part = all[head * P::blocks_per_head + index];
    const auto [own, other] = softmax.join(part.states[lane]);
#pragma unroll
    for (int i = 0; i < Patches; ++i) {
      const Patch<float> added = part.patches[i][lane];
#pragma unroll
      for (int j = 0; j < 8; ++j) sums(i)[j] = sums(i)[j] * own[row_in_patch(j)] + added[j] * other[row_in_patch(j)];
    }
  }
  return true;
}

}  // namespace inferfuse
