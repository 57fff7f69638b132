// One row times a large matrix of weights, plain or packed, at the memory's speed.
//
// Each multiprocessor takes some columns, and the copy engine streams their weights through a ring. That starts
// while earlier kernels still run, and unlike plain loads it does not hold up theirs. A team of warps shares a column:
// each warp has a slice of the depth, and keeps that slice of the row in its registers.
//
// Where a rotation or a gate joins two results, a block takes both columns, and so finishes that work too.
#pragma once

#include "kernels/cuda/device/left_rows.cuh"
#include "kernels/cuda/families/streamed_row/columns.cuh"
#include "kernels/cuda/families/streamed_row/formats.cuh"
#include "kernels/cuda/families/streamed_row/loaded_ring.cuh"

namespace inferfuse {

template <class P>
struct StreamedRowKernel {
  /// Without the last, which streams the weights.
  static constexpr int warps = P::threads / warp_size - 1;
  static constexpr int stage_columns = warps / P::slices * P::team_columns;
  static constexpr int units = P::depth / P::unit;
  static constexpr int lane_units = ceil_div(units, P::slices* warp_size);
  /// The lanes add up so many columns together.
  static constexpr int batch = 4;

  using Stage = If<P::is_packed, PackedWeights<P, stage_columns>, PlainWeights<P, stage_columns>>;
  using Columns = BlockColumns<P>;
  using Queue = LoadedRing<P::stages, P::threads>;
  using Slice = typename Stage::Left[lane_units];

  struct Shared {
    /// At first the prologue has the start of this memory, so the ring runs backwards through it.
    Stage stages[P::stages];
    float parts[P::slices][P::block_columns];
    Queue ring;

    __forceinline__ Stage& stage(uint32 item) { return stages[P::stages - 1 - Queue::stage(item)]; }
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);
  static constexpr int early_stages = P::stages - ceil_div(P::prologue_bytes, sizeof(Stage));

  static __forceinline__ int own_unit(int warp, int i) {
    return (warp % P::slices * lane_units + i) * warp_size + lane_index();
  }
  static __forceinline__ bool exists(int unit) { return units % (P::slices * warp_size) == 0 || unit < units; }

  /// Whether the row lies in global memory, with a whole line of the cache for each unit.
  static constexpr bool units_fill_lines() {
    if constexpr (!P::has_prologue) return P::unit * sizeof(typename P::Left::Stored) >= 128;
    return false;
  }

  /// The row's numbers for a unit. The warp's lanes must ask for consecutive ones.
  static __forceinline__ Vector<float, P::unit> load_unit(const auto& arguments, int unit) {
    if constexpr (!units_fill_lines()) {
      return LeftRows<P>::template load<P::unit>(arguments, 0, smaller(unit, units - 1) * P::unit);
    } else {
      // A load takes a turn for each line that it touches, so each four lanes fetch their units together.
      using Quarter = Vector<float, P::unit / 4>;
      Vector<Quarter, 4> quarters;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int first = smaller(unit / 4 * 4 + i, units - 1) * P::unit + unit % 4 * (P::unit / 4);
        quarters[i] = LeftRows<P>::template load<P::unit / 4>(arguments, 0, first);
      }
      transpose_in_quad(quarters);
      return bit_cast<Vector<float, P::unit>>(quarters);
    }
  }

  static __forceinline__ int items() { return ceil_div(Columns::count(), stage_columns); }

  /// Starts one copy for each run of adjacent columns in the places from `first` on.
  static __forceinline__ void fill(const auto& arguments, Stage& stage, int first, int count, auto&& arrival) {
    if constexpr (P::distance == 0) {
      stage.template load<P>(arguments, 0, Columns::column(first), count, arrival);
    } else {
#pragma unroll 1
      for (int done = 0; done < count;) {
        const int column = Columns::column(first + done);
        const int run = smaller(count - done, Columns::adjacent(first + done));
        if (P::has_partner && column >= P::distance) {
          stage.template load<WithWeights<P, typename P::LastWeights>>(arguments, done, column - P::distance, run,
                                                                       arrival);
        } else {
          stage.template load<P>(arguments, done, column, run, arrival);
        }
        done += run;
      }
    }
  }

  /// Called by a whole warp.
  static __forceinline__ void stream(const auto& arguments, Shared& shared, int first_item, int end) {
#pragma unroll 1
    for (int item = first_item; item < end; ++item) {
      const int count = smaller(stage_columns, Columns::count() - item * stage_columns);
      Queue::await_room(item);
      if (elect_one()) {
        Barrier& arrival = shared.ring.arrival(item);
        arrival.arrive_expecting(count * (sizeof(Stage) / stage_columns));
        fill(arguments, shared.stage(item), item * stage_columns, count, arrival);
      }
      __syncwarp();
    }
  }

  /// Each eight lanes end with one column's total.
  static __forceinline__ void keep_batch(Shared& shared, int warp, int first_item, const float (&sums)[batch]) {
    float total = exchange_sums(exchange_sums(sums[0], sums[1], 8), exchange_sums(sums[2], sums[3], 8), 16);
#pragma unroll
    for (int distance = 4; distance > 0; distance /= 2) total += __shfl_xor_sync(whole_warp, total, distance);
    const int i = lane_index() / 8;
    const int column =
        (first_item + i / P::team_columns) * stage_columns + warp / P::slices * P::team_columns + i % P::team_columns;
    if (lane_index() % 8 == 0 && column < P::block_columns) shared.parts[warp % P::slices][column] = total;
  }

  static __forceinline__ void multiply(Shared& shared, int warp, const Slice& left) {
    constexpr int batch_stages = batch / P::team_columns;
#pragma unroll 1
    for (int first = 0; first < items(); first += batch_stages) {
      float sums[batch] = {};
#pragma unroll
      for (int step = 0; step < batch_stages; ++step) {
        const int item = first + step;
        if (item >= items()) break;
        shared.ring.await(item);
#pragma unroll
        for (int i = 0; i < lane_units * P::team_columns; ++i) {
          const int unit = own_unit(warp, i / P::team_columns), column = i % P::team_columns;
          float& sum = sums[step * P::team_columns + column];
          if (exists(unit))
            sum = shared.stage(item).multiply_add(warp / P::slices * P::team_columns + column, unit,
                                                  left[i / P::team_columns], sum);
        }
        __syncwarp();
        Queue::release(item, items());
      }
      keep_batch(shared, warp, first, sums);
    }
  }

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const int warp = warp_index();
    let_next_kernel_start(arguments);
    if (warp == 0) {
      shared.ring.initialise();
      publish_to_async_units();
    }
    __syncthreads();
    if (warp == warps) {
      stream(arguments, shared, 0, smaller(early_stages, items()));
      // The memory would stand idle during the short kernels before this one.
      constexpr int first = early_stages * stage_columns;
      const int count = smaller(P::cached_columns, Columns::count() - first);
      if (count > 0 && elect_one()) fill(arguments, shared.stages[0], first, count, CacheOnly{});
    }
    const int own_place = smaller(threadIdx.x, Columns::count() - 1);
    P::Epilogue::prefetch_constants(arguments, Columns::column(own_place));
    const LeftRows<P> left_rows(arguments);
    wait_for_earlier_kernels();
    const auto finish_own = column_finisher<P>(arguments, own_place, typename P::Pieces{});
    left_rows.prepare(arguments);
    Slice left;
#pragma unroll
    for (int i = 0; i < lane_units; ++i) left[i] = Stage::ready(load_unit(arguments, own_unit(warp, i)));
    if constexpr (early_stages < P::stages) {
      publish_to_async_units();
      __syncthreads();
    }
    if (warp == warps) {
      stream(arguments, shared, early_stages, items());
    } else {
      multiply(shared, warp, left);
    }
    __syncthreads();

    const auto sum_at = [&](int place) {
      float total = 0;
#pragma unroll
      for (const auto& part : shared.parts) total += part[place];
      return total;
    };
    if (threadIdx.x < Columns::count()) finish_own(sum_at);
    if constexpr (P::block_columns > P::threads) {
      for (int place = P::threads + threadIdx.x; place < Columns::count(); place += P::threads)
        column_finisher<P>(arguments, place, typename P::Pieces{})(sum_at);
    }
  }
};

}  // namespace inferfuse
