// Split-K within a cluster. Each block sums a part of the depth; then each patch of results goes to the one block that
// owns it, through distributed shared memory. No workspace, no second launch, and always the same order of additions.
#pragma once

#include "kernels/cuda/device/hopper/wgmma.cuh"

namespace inferfuse {

/// Blocks own ranges of columns. If a tile has fewer patches across than there are blocks, they also share out the
/// warps.
template <int Blocks, int Strips, int TileColumns>
struct SplitShare {
  static constexpr int tile_patches = TileColumns / patch_size;
  static constexpr int column_groups = smaller(Blocks, tile_patches);
  static constexpr int warp_groups = Blocks / column_groups;
  static constexpr int patches = tile_patches / column_groups;
  static constexpr int columns = patches * patch_size;

  static constexpr int first_column(int rank) { return rank % column_groups * columns; }
  static constexpr bool is_owner(int rank, int warp) { return rank / column_groups == warp % warp_groups; }

  /// What one warp of an owner receives.
  struct Mailbox {
    Vector<float, 4> halves[Blocks][Strips][patches][2][warp_size];
  };

  static __forceinline__ void post(const auto& sums, int rank, int warp, Mailbox& mailbox, Barrier& arrival) {
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip) {
#pragma unroll
      for (int patch = 0; patch < tile_patches; ++patch) {
        const int owner = warp % warp_groups * column_groups + patch / patches;
        const auto halves = bit_cast<Vector<Vector<float, 4>, 2>>(sums.patch(strip, patch));
        send(halves[0], owner, mailbox.halves[rank][strip][patch % patches][0][lane_index()], arrival);
        send(halves[1], owner, mailbox.halves[rank][strip][patch % patches][1][lane_index()], arrival);
      }
    }
  }

  static __forceinline__ Patch<float> total(const Mailbox& mailbox, int strip, int patch) {
    Patch<float> sum{};
#pragma unroll
    for (int sender = 0; sender < Blocks; ++sender) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Vector<float, 4> part = mailbox.halves[sender][strip][patch][half][lane_index()];
#pragma unroll
        for (int i = 0; i < 4; ++i) sum[half * 4 + i] += part[i];
      }
    }
    return sum;
  }
};

}  // namespace inferfuse
