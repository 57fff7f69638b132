// Any convolution, deformable or not, or matrix product on the tensor cores of any GPU from Turing on.
//
// A block computes one tile of results. All of its threads copy the operands into a ring of stages in shared memory,
// some steps ahead of the products, and each warp multiplies its own part of the tile. The sums then pass through
// shared memory, so that the epilogue moves whole vectors.
//
// The depth may be split into parts, with a block for each. These leave their sums in a workspace, and whichever is the
// last adds them up, always in the same order, and runs the epilogue.
#pragma once

#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/families/mma/sources.cuh"
#include "kernels/cuda/families/mma/sums.cuh"

namespace inferfuse {

template <class P>
struct MmaKernel {
  using Element = typename P::Left::Stored;
  using Source = typename P::template Source<P>;
  using PatchSums = If<P::three_products, ThreeProductPatch, DirectPatch<Element>>;
  using Sum = typename PatchSums::Sum;

  static constexpr int step_pieces = P::step_bytes / piece_bytes;
  static constexpr int step_slices = step_pieces / 2;
  static constexpr int warps_across = P::threads / warp_size / P::warps_down;
  static constexpr int strips = P::tile_rows / P::warps_down / patch_size;
  static constexpr int patches = P::tile_columns / warps_across / patch_size;
  using WarpSums = PatchSums[strips][patches];

  /// In the epilogue, each thread has the same few columns in several rows.
  using Run = Vector<Sum, P::run>;
  static constexpr int runs_across = P::tile_columns / P::run;
  static constexpr int rows_at_once = P::threads / runs_across;
  static constexpr int runs_down = ceil_div(P::tile_rows, rows_at_once);

  struct Stage {
    SwizzledTile<P::tile_rows, P::step_bytes> left;
    SwizzledTile<P::tile_columns, P::step_bytes> right;
  };
  union Shared {
    Stage stages[P::stages];
    /// The extra columns stagger the rows over the banks.
    Sum sums[P::tile_rows][P::tile_columns + 8];
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  struct Place {
    int tile, part, batch, row, column;

    static __forceinline__ Place of_block() {
      const uint32 across = ceil_div(P::columns, P::tile_columns), down = ceil_div(P::rows, P::tile_rows);
      const uint32 tile = blockIdx.x / P::parts;
      return {int(tile), int(blockIdx.x % P::parts), int(tile / (across * down)),
              int(tile / across % down) * P::tile_rows, int(tile % across) * P::tile_columns};
    }
  };

  /// Copies one step after another. A thread has the same piece of each, in several lines.
  class Courier {
   public:
    __forceinline__ Courier(const auto& arguments, const Place& place)
        : next_(place.part * P::part_steps * step_pieces + threadIdx.x % step_pieces) {
      // Lines beyond the edge repeat the last one, and their results are dropped.
      for_each_line<P::tile_rows>([&](int i, int line) {
        rows_[i] = Source::row(place.batch, clamp<P::tile_rows>(place.row + line, P::rows));
      });
      for_each_line<P::tile_columns>([&](int i, int line) {
        const int column = clamp<P::tile_columns>(place.column + line, P::columns);
        columns_[i] = P::Right::Rows::offset(place.batch * P::columns + column);
      });
      look_up(arguments);
    }

    __forceinline__ void begin(const auto& arguments) {
      for_each_line<P::tile_rows>([&](int i, int) { Source::begin(arguments, rows_[i], next_); });
    }

    __forceinline__ void fetch(const auto& arguments, Stage& stage) {
      const int number = threadIdx.x % step_pieces;
      for_each_line<P::tile_columns>([&](int i, int line) {
        start_copy<piece_bytes>(stage.right.piece(line, number),
                                P::Right::start(arguments) + (columns_[i] + piece_.right_offset), piece_.bytes);
      });
      // The left side comes second, since its source may wait for what it loads.
      Source::fetch(arguments, rows_, piece_, next_, [&](const auto& visit) {
        for_each_line<P::tile_rows>([&](int i, int line) { visit(i, stage.left.piece(line, number)); });
      });
      next_ += step_pieces;
      look_up(arguments);
    }

   private:
    static constexpr int lines_at_once = P::threads / step_pieces;

    template <int Lines>
    static __forceinline__ void for_each_line(const auto& visit) {
#pragma unroll
      for (int i = 0; i < ceil_div(Lines, lines_at_once); ++i) {
        const int line = i * lines_at_once + threadIdx.x / step_pieces;
        if (Lines % lines_at_once == 0 || line < Lines) visit(i, line);
      }
    }

    template <int Tile>
    static __forceinline__ int clamp(int line, int count) {
      return count % Tile == 0 ? line : smaller(line, count - 1);
    }

    __forceinline__ void look_up(const auto& arguments) {
      piece_ = Source::piece(arguments, smaller(next_, P::pieces - 1));
      if (P::pieces % step_pieces != 0 && next_ >= P::pieces) piece_.bytes = 0;
    }

    typename Source::Row rows_[ceil_div(P::tile_rows, lines_at_once)];
    int columns_[ceil_div(P::tile_columns, lines_at_once)];
    int next_;
    Piece piece_;
  };

  static __forceinline__ int warp_row() { return warp_index() / warps_across * strips * patch_size; }
  static __forceinline__ int warp_column() { return warp_index() % warps_across * patches * patch_size; }

  /// A warp's operands for 32 bytes of the depth.
  struct Slice {
    Fragment left[strips], right[patches];

    __forceinline__ void read(const Stage& stage, int first_row, int first_column, int slice) {
      const auto fragment = [&](const auto& tile, int line) {
        return bit_cast<Fragment>(read_patch<float16>(patch_address(tile, line, slice * patch_size)));
      };
#pragma unroll
      for (int strip = 0; strip < strips; ++strip) left[strip] = fragment(stage.left, first_row + strip * patch_size);
#pragma unroll
      for (int patch = 0; patch < patches; ++patch)
        right[patch] = fragment(stage.right, first_column + patch * patch_size);
    }

    __forceinline__ void multiply(WarpSums& sums) const {
      decltype(PatchSums::left({})) rows[strips];
#pragma unroll
      for (int strip = 0; strip < strips; ++strip) rows[strip] = PatchSums::left(left[strip]);
#pragma unroll
      for (int patch = 0; patch < patches; ++patch) {
        const auto columns = PatchSums::right(right[patch]);
#pragma unroll
        for (int strip = 0; strip < strips; ++strip) sums[strip][patch].add(rows[strip], columns);
      }
    }
  };

  /// Leaves the sums of the block's part of the depth in `shared.sums`.
  static __forceinline__ void sum_tile(const auto& arguments, Shared& shared, const Place& place) {
    const int steps = smaller(ceil_div(P::pieces, step_pieces) - place.part * P::part_steps, P::part_steps);
    const int first_row = warp_row(), first_column = warp_column();
    Courier courier(arguments, place);
    wait_for_earlier_kernels();
    courier.begin(arguments);
#pragma unroll
    for (int step = 0; step < P::stages - 1; ++step) {
      if (step < steps) courier.fetch(arguments, shared.stages[step]);
      commit_copies();
    }
    // After this the next step has arrived, and no warp still reads the one before.
    const auto await_step = [] {
      wait_for_copies<P::stages - 2>();
      __syncthreads();
    };
    // Each slice is read while the one before is multiplied, also across the barrier.
    WarpSums sums;
    Slice slices[2];
    await_step();
    slices[0].read(shared.stages[0], first_row, first_column, 0);
#pragma unroll 1
    for (int step = 0, stage = 0, free = P::stages - 1; step < steps; ++step) {
#pragma unroll
      for (int slice = 0; slice < step_slices; ++slice) {
        if (slice + 1 == step_slices) {
          await_step();
          free = stage;
          stage = stage + 1 < P::stages ? stage + 1 : 0;
        }
        slices[(slice + 1) % 2].read(shared.stages[stage], first_row, first_column, (slice + 1) % step_slices);
        slices[slice % 2].multiply(sums);
        if (slice > 0) continue;
        if (step + P::stages - 1 < steps) courier.fetch(arguments, shared.stages[free]);
        commit_copies();
      }
    }

    __syncthreads();
#pragma unroll
    for (int i = 0; i < strips * patches; ++i) {
      const auto pairs = bit_cast<Vector<Vector<Sum, 2>, 4>>(sums[i / patches][i % patches].total());
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const int row = first_row + i / patches * patch_size + pair % 2 * 8 + lane_index() / 4;
        const int column = first_column + i % patches * patch_size + pair / 2 * 8 + lane_index() % 4 * 2;
        reinterpret_cast<Vector<Sum, 2>&>(shared.sums[row][column]) = pairs[pair];
      }
    }
    __syncthreads();
  }

  static __forceinline__ int run_column() { return threadIdx.x % runs_across * P::run; }

  /// Calls `visit(i, row in the tile)` for those of this thread's Count runs from `first` on that exist.
  template <int Count>
  static __forceinline__ void for_each_run(const Place& place, int first, const auto& visit) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int row = (first + i) * rows_at_once + threadIdx.x / runs_across;
      if ((P::tile_rows % rows_at_once == 0 || row < P::tile_rows) &&
          (P::rows % P::tile_rows == 0 || place.row + row < P::rows))
        visit(i, row);
    }
  }

  /// Hands in this block's sums, and returns whether all other parts have done so too.
  static __forceinline__ bool hand_in(const auto& arguments, const Place& place, const auto& own) {
    for_each_run<runs_down>(place, 0, [&](int, int row) {
      P::Workspace::store(arguments, blockIdx.x * P::tile_rows + row, run_column(), own(row));
    });
    __threadfence();
    __syncthreads();
    // The count goes back to zero as it passes the last.
    auto* count = reinterpret_cast<uint32*>(arguments.counters) + place.tile;
    const bool is_last = threadIdx.x == 0 && atomicInc(count, P::parts - 1) == P::parts - 1;
    __threadfence();
    return __syncthreads_or(is_last);
  }

  static __forceinline__ Run total_of_parts(const auto& arguments, const Place& place, int row) {
    Run total{};
#pragma unroll 8
    for (int part = 0; part < P::parts; ++part) {
      const int line = (place.tile * P::parts + part) * P::tile_rows + row;
      combine_into<inferfuse::Sum>(total, P::Workspace::template load<P::run>(arguments, line, run_column()));
    }
    return total;
  }

  static __forceinline__ void finish(const auto& arguments, const Place& place, const auto& sums) {
    const int column = place.column + run_column();
    if (P::columns % P::tile_columns != 0 && column >= P::columns) return;
    const int output_row = place.row + (Source::side_by_side ? 0 : place.batch * P::rows);
    const int output_column = column + (Source::side_by_side ? place.batch * P::columns : 0);
    typename P::Epilogue::template ForColumns<P::run> epilogue;
    epilogue.hold(arguments, output_column);
    const auto evaluate = [&](int row) {
      return epilogue.evaluate(arguments, output_row + row, convert<typename P::Result>(sums(row)));
    };
    // A load cannot pass a store that may alias it, so several rows are loaded before any is stored.
    constexpr int group = smaller(runs_down, 4);
#pragma unroll 1
    for (int first = 0; first < runs_down; first += group) {
      decltype(evaluate(0)) results[group];
      for_each_run<group>(place, first, [&](int i, int row) { results[i] = evaluate(row); });
      for_each_run<group>(place, first, [&](int i, int row) {
        P::Epilogue::Output::store(arguments, output_row + row, output_column, results[i]);
      });
    }
  }

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const Place place = Place::of_block();
    let_next_kernel_start(arguments);
    sum_tile(arguments, shared, place);
    const auto own = [&](int row) { return reinterpret_cast<const Run&>(shared.sums[row][run_column()]); };
    if constexpr (P::parts == 1) {
      finish(arguments, place, own);
    } else if (hand_in(arguments, place, own)) {
      finish(arguments, place, [&](int row) { return total_of_parts(arguments, place, row); });
    }
  }
};

}  // namespace inferfuse
