// Non-maximum suppression. A block takes one class of one image. It sorts the boxes that score high enough, and gives
// one to each thread. The warps then take turns to settle which of theirs stay, while the later ones compare their
// boxes with all that have been kept.
#pragma once

#include "kernels/cuda/device/ranking.cuh"
#include "kernels/cuda/device/team.cuh"
#include "kernels/cuda/device/workspace.cuh"

namespace inferfuse {

template <class P>
struct SuppressKernel {
  using Entry = Ranked<uint32>;
  using Box = Vector<float, 4>;
  static constexpr int room_on_chip = 4096;
  static constexpr int warps = P::threads / warp_size;

  /// With its corners in order.
  static __forceinline__ Box load_box(const auto& arguments, int number) {
    const Box box = P::Boxes::template load<4>(arguments, int(blockIdx.x) / P::classes * P::boxes + number, 0);
    const auto low = [&](int axis) { return box[axis + 2] < box[axis] ? box[axis + 2] : box[axis]; };
    const auto high = [&](int axis) { return box[axis + 2] < box[axis] ? box[axis] : box[axis + 2]; };
    return {low(0), low(1), high(0), high(1)};
  }

  /// Its products are rounded by themselves, as the reference's are.
  static __forceinline__ float overlap(const Box& a, const Box& b) {
    const auto side = [&](int axis) { return fmaxf(fminf(a[axis + 2], b[axis + 2]) - fmaxf(a[axis], b[axis]), 0); };
    const auto area = [](const Box& box) { return __fmul_rn(box[2] - box[0], box[3] - box[1]); };
    const float intersection = __fmul_rn(side(0), side(1));
    return intersection > 0 ? intersection / (area(a) + area(b) - intersection) : 0;
  }

  /// Lists the candidates, best first, and returns their number. A short list moves to shared memory.
  static __forceinline__ int rank_boxes(const auto& arguments, Entry*& list) {
    __shared__ Entry on_chip[room_on_chip];
    __shared__ int listed;
    if (threadIdx.x == 0) listed = 0;
    __syncthreads();
    const float least = P::LeastScore::template load<1>(arguments, 0, 0)[0];
    for (int box = threadIdx.x; box < P::boxes; box += P::threads) {
      const float score = P::Scores::template load<1>(arguments, blockIdx.x, box)[0];
      if (P::has_least_score ? score > least : score == score)
        list[atomicAdd(&listed, 1)] = {~ordered_key(score), uint32(box)};
    }
    __syncthreads();
    const int count = listed;
    if (count <= room_on_chip) {
      for (int i = threadIdx.x; i < count; i += P::threads) on_chip[i] = list[i];
      list = on_chip;
    }
    sort_in_block<P::threads>(list, count, [](Entry a, Entry b) { return a < b; });
    return count;
  }

  static __forceinline__ void run(const auto& arguments) {
    __shared__ int found_after[warps];
    Box* const all_kept = workspace_of<Box, P>(arguments);
    Box* const kept = all_kept + int64{blockIdx.x} * P::limit;
    Entry* list = reinterpret_cast<Entry*>(all_kept + int64{P::blocks} * P::limit) + int64{blockIdx.x} * P::boxes;
    const int warp = threadIdx.x / warp_size;
    const int lane = threadIdx.x % warp_size;
    let_next_kernel_start();
    wait_for_earlier_kernels();

    const float most = P::MostOverlap::template load<1>(arguments, 0, 0)[0];
    const int count = rank_boxes(arguments, list);
    int found = 0;
    for (int first = 0; first < count && found < P::limit; first += P::threads) {
      bool is_pending = first + threadIdx.x < count;
      const int number = is_pending ? list[first + threadIdx.x].index : 0;
      const Box box = load_box(arguments, number);
      int compared = 0;
      for (int turn = 0; turn < warps && first + turn * warp_size < count && found < P::limit; ++turn) {
        for (; is_pending && compared < found; ++compared) is_pending = !(overlap(kept[compared], box) > most);
        if (warp == turn) {
          for (uint32 pending; found < P::limit && (pending = __ballot_sync(whole_warp, is_pending)) != 0; ++found) {
            const int best = __ffs(pending) - 1;
            const Box winner = from_lane(box, best);
            if (lane == best) {
              kept[found] = box;
              P::Output::store(arguments, blockIdx.x, found, splat<1>(int64{number}));
            }
            is_pending = is_pending && lane != best && !(overlap(winner, box) > most);
          }
          if (lane == 0) found_after[turn] = found;
        }
        __syncthreads();
        found = found_after[turn];
      }
    }
    for (int i = found + threadIdx.x; i < P::limit; i += P::threads)
      P::Output::store(arguments, blockIdx.x, i, splat<1>(int64{-1}));
  }
};

}  // namespace inferfuse
