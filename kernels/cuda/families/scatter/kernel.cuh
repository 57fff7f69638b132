// Scatter. Each warp owns a tile of the result. It reads all the indices and applies, in their order, the updates that
// fall on its rows. So repeated indices need no atomics, and every run gives the same bits.
#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/combine.cuh"

namespace inferfuse {

struct Replacement {
  static __forceinline__ auto combine(auto /*old*/, auto update) { return update; }
};

template <class P>
struct ScatterKernel {
  using Totals = typename P::Totals;

  struct Tile {
    int first_row, rows, first_column, columns;
  };

  static __forceinline__ int lane() { return threadIdx.x % warp_size; }

  template <class From, class To>
  static __forceinline__ void copy(const auto& arguments, Tile tile) {
    for (int i = lane(); i < tile.rows * tile.columns; i += warp_size) {
      const int row = tile.first_row + i / tile.columns;
      const int column = tile.first_column + i % tile.columns;
      To::store(arguments, row, column, From::template load<1>(arguments, row, column));
    }
  }

  /// The row that an update goes to; -1 if there is none.
  static __forceinline__ int destination(const auto& arguments, int update) {
    if (update >= P::updates) return -1;
    int64 index = P::Indices::template load<1>(arguments, update, 0)[0];
    if (index < 0) index += P::rows;
    if (uint64(index) < P::rows) return int(index);
    arguments.flags().bad_index = 1;
    return -1;
  }

  /// A column is always the same lane's, which keeps the updates of an element in order.
  static __forceinline__ void apply(const auto& arguments, Tile tile, int update, int row) {
    for (int column = tile.first_column + lane(); column < tile.first_column + tile.columns; column += warp_size) {
      auto total = Totals::template load<1>(arguments, row, column);
      combine_into<typename P::How>(total, P::Updates::template load<1>(arguments, update, column));
      Totals::store(arguments, row, column, total);
    }
  }

  static __forceinline__ void run(const auto& arguments) {
    const int warp = (blockIdx.x * P::threads + threadIdx.x) / warp_size;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (warp >= P::tiles) return;
    const int first_row = warp / P::tiles_across * P::tile_rows;
    const int first_column = warp % P::tiles_across * P::tile_columns;
    const Tile tile{first_row, smaller(P::tile_rows, P::rows - first_row), first_column,
                    smaller(P::tile_columns, P::columns - first_column)};

    copy<typename P::Data, Totals>(arguments, tile);
    __syncwarp();
    for (int first = 0; first < P::updates; first += warp_size) {
      const int row = destination(arguments, first + lane());
      const bool is_ours = uint32(row - tile.first_row) < tile.rows;
      for (uint32 pending = __ballot_sync(whole_warp, is_ours); pending != 0; pending &= pending - 1) {
        const int finder = __ffs(pending) - 1;
        apply(arguments, tile, first + finder, __shfl_sync(whole_warp, row, finder));
      }
    }
    if constexpr (!is_same<Totals, typename P::Output>) {
      __syncwarp();
      copy<Totals, typename P::Output>(arguments, tile);
    }
  }
};

}  // namespace inferfuse
