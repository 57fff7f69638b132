// Non-maximum suppression. A block takes one class of one image, and gives its next best boxes to its threads. The
// warps then take turns to settle which of theirs stay, and after each turn the later ones drop what those hide.
//
// With few classes, all the blocks of a cluster do that alike. They share out the comparisons, and make them
// beforehand.
#pragma once

#include "kernels/cuda/device/workspace.cuh"
#include "kernels/cuda/families/suppress/candidates.cuh"
#include "kernels/cuda/families/suppress/overlap.cuh"

namespace inferfuse {

template <class P>
struct SuppressKernel {
  static constexpr int warps = P::threads / warp_size;

  /// For each thread's box: its hiders in each warp, and whether each block has found one among those kept earlier.
  using Findings = uint32[warps + P::cluster][P::threads];

  /// A block's parts of the workspace.
  struct Lists {
    Box* kept;
    typename Candidates<P>::Entry* sorted;
    /// Two for the cluster, since a block may be a round ahead.
    Findings* findings;

    explicit __forceinline__ Lists(const auto& arguments) {
      const int room = round_up(P::limit, warp_size);
      Box* const all_kept = workspace_of<Box, P>(arguments);
      auto* const all_sorted = reinterpret_cast<decltype(sorted)>(all_kept + int64{P::blocks} * room);
      kept = all_kept + int64{blockIdx.x} * room;
      sorted = all_sorted + int64{blockIdx.x} * P::boxes;
      findings = reinterpret_cast<Findings*>(all_sorted + int64{P::blocks} * P::boxes) + 2 * row();
    }
  };

  static __forceinline__ int row() { return blockIdx.x / P::cluster; }
  static __forceinline__ int rank() { return blockIdx.x % P::cluster; }
  static __forceinline__ uint32 first_bits(int count) { return count < warp_size ? (1U << count) - 1 : whole_warp; }

  /// With its corners in order.
  static __forceinline__ Box load_box(const auto& arguments, int number) {
    const Box box = P::Boxes::template load<4>(arguments, row() / P::classes * P::boxes + number, 0);
    const auto low = [&](int axis) { return box[axis + 2] < box[axis] ? box[axis + 2] : box[axis]; };
    const auto high = [&](int axis) { return box[axis + 2] < box[axis] ? box[axis] : box[axis + 2]; };
    return {low(0), low(1), high(0), high(1)};
  }

  /// The lanes whose boxes stay. Each round keeps all that no undecided lane could hide, and drops those that they do.
  static __forceinline__ uint32 settle(bool is_pending, uint32 hiders) {
    uint32 chosen = 0;
    for (uint32 undecided; (undecided = __ballot_sync(whole_warp, is_pending)) != 0;) {
      const bool stays = is_pending && (hiders & undecided) == 0;
      chosen |= __ballot_sync(whole_warp, stays);
      is_pending = is_pending && !stays && (hiders & chosen) == 0;
    }
    return chosen;
  }

  /// Looks at this block's share of the boxes that were kept.
  static __forceinline__ bool is_hidden(const OverlapTest& test, const Box& box, const Box* kept, int count) {
#pragma unroll 1
    for (int first = rank() * warp_size; first < count; first += P::cluster * warp_size) {
      if (test.find_hiders<true>(box, kept + first, first_bits(count - first)) != 0) return true;
    }
    return false;
  }

  /// Finds the box's `hiders` in each warp up to its own. Returns whether it is pending in all the cluster's blocks.
  static __forceinline__ bool compare_in_cluster(const OverlapTest& test, const Box* boxes, bool is_pending,
                                                 Findings& findings, uint32 (&hiders)[warps]) {
    const int warp = threadIdx.x / warp_size;
#pragma unroll 1
    for (int other = rank(); other <= warp && is_pending; other += P::cluster)
      findings[other][threadIdx.x] = test.find_hiders<true>(boxes[threadIdx.x], boxes + other * warp_size, whole_warp);
    findings[warps + rank()][threadIdx.x] = !is_pending;
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
#pragma unroll
    for (int other = 0; other < warps; ++other)
      hiders[other] = other <= warp ? __ldcg(&findings[other][threadIdx.x]) : 0;
    uint32 is_gone = 0;
#pragma unroll
    for (int block = 0; block < P::cluster; ++block) is_gone |= __ldcg(&findings[warps + block][threadIdx.x]);
    return is_gone == 0;
  }

  static __forceinline__ void run(const auto& arguments) {
    __shared__ Box boxes[P::threads];
    __shared__ uint32 chosen_in[warps];
    const Lists lists(arguments);
    const int warp = threadIdx.x / warp_size;
    const uint32 earlier_lanes = first_bits(threadIdx.x % warp_size);
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();

    const OverlapTest test(P::MostOverlap::template load<1>(arguments, 0, 0)[0]);
    Candidates<P> candidates(arguments, lists.sorted);
    const int count = candidates.count();
    int found = 0;
    for (int first = 0; first < count && found < P::limit; first += P::threads) {
      const int number = candidates.take(arguments, first);
      const Box box = load_box(arguments, number);
      __syncthreads();
      boxes[threadIdx.x] = box;
      __syncthreads();
      bool is_pending = first + threadIdx.x < count && !is_hidden(test, box, lists.kept, found);
      // From the present turn's warp on.
      uint32 hiders[warps] = {};
      uint32 own_hiders = 0;
      if constexpr (P::cluster > 1) {
        is_pending = compare_in_cluster(test, boxes, is_pending, lists.findings[first / P::threads % 2], hiders);
      } else {
        own_hiders = test.find_hiders<false>(box, boxes + warp * warp_size, __ballot_sync(whole_warp, is_pending));
      }

      for (int turn = 0; turn < warps && first + turn * warp_size < count && found < P::limit; ++turn) {
        if (warp == turn) {
          const uint32 chosen = settle(is_pending, (hiders[0] | own_hiders) & earlier_lanes);
          const int place = found + __popc(chosen & earlier_lanes);
          if (earlier_lanes == 0) chosen_in[turn] = chosen;
          if ((chosen & (earlier_lanes + 1)) != 0 && place < P::limit) {
            lists.kept[place] = box;
            if (rank() == 0) P::Output::store(arguments, row(), place, splat<1>(int64{number}));
          }
        }
        __syncthreads();
        const uint32 chosen = chosen_in[turn];
        found = smaller(found + __popc(chosen), P::limit);
        if (is_pending && warp > turn)
          is_pending = (P::cluster > 1 ? hiders[0] & chosen
                                       : test.find_hiders<false>(box, boxes + turn * warp_size, chosen)) == 0;
#pragma unroll
        for (int i = 1; i < warps; ++i) hiders[i - 1] = hiders[i];
      }
    }
    for (int i = found + threadIdx.x; i < P::limit && rank() == 0; i += P::threads)
      P::Output::store(arguments, row(), i, splat<1>(int64{-1}));
  }
};

}  // namespace inferfuse
