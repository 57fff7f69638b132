// An inner product of very few rows with packed weights, which are widened in registers and multiplied in float32.
//
// Several lanes share a few columns, and so each load of the left rows. Each multiplies its own units of their weights
// by every row, and the lanes then add up. The first weights are loaded while earlier kernels still run; often they are
// all.
#pragma once

#include "kernels/cuda/device/left_rows.cuh"
#include "kernels/cuda/device/packed.cuh"

namespace inferfuse {

template <class P>
struct PackedRowsKernel {
  using Unit = PackedUnit<P, P::unit>;
  /// A round takes `loads` units of each column from each lane.
  using Units = Unit[P::loads][P::lane_columns];
  using Sums = float[P::most_rows][P::lane_columns];
  static constexpr int round = P::loads * P::lanes * Unit::size;
  static constexpr int block_columns = P::threads / P::lanes * P::lane_columns;
  static constexpr int warps_per_column = ceil_div(P::lanes, warp_size);
  /// So many numbers of a left row are in registers at a time.
  static constexpr int chunk = 8;

  /// Calls `visit(load, position in the depth)` for this lane's units of the round from `first` on.
  static __forceinline__ void for_each_unit(int first, const auto& visit) {
#pragma unroll
    for (int load = 0; load < P::loads; ++load) {
      const int position = first + (load * P::lanes + threadIdx.x % P::lanes) * Unit::size;
      if (P::depth % round == 0 || position < P::depth) visit(load, position);
    }
  }

  static __forceinline__ int own_column() { return threadIdx.x / P::lanes * P::lane_columns; }

  static __forceinline__ void fetch(const auto& arguments, int first_column, int first, Units& units) {
    for_each_unit(first, [&](int load, int position) {
#pragma unroll
      for (int i = 0; i < P::lane_columns; ++i) {
        const int column = smaller(first_column + i, P::columns - 1);
        units[load][i] = Unit::load(arguments, column, position);
        if (position + round < P::depth) Unit::prefetch(arguments, column, position + round);
      }
    });
  }

  /// With zeros past the row's end.
  static __forceinline__ Vector<float, chunk> load_left(const auto& arguments, int row, int first) {
    if (P::depth % Unit::size == 0 || first + chunk <= P::depth)
      return LeftRows<P>::template load<chunk>(arguments, row, first);
    Vector<float, chunk> left;
#pragma unroll
    for (int i = 0; i < chunk; ++i)
      left[i] = first + i < P::depth ? LeftRows<P>::template load<1>(arguments, row, first + i)[0] : 0;
    return left;
  }

  static __forceinline__ void multiply(const auto& arguments, int first, const Units& units, Sums& sums) {
    for_each_unit(first, [&](int load, int position) {
      Sums parts = {};
#pragma unroll
      for (int start = 0; start < Unit::size; start += chunk) {
#pragma unroll
        for (int row = 0; row < P::most_rows; ++row) {
          const auto left = load_left(arguments, smaller(row, P::rows - 1), position + start);
#pragma unroll
          for (int i = 0; i < chunk * P::lane_columns; ++i) {
            const int column = i % P::lane_columns, step = i / P::lane_columns;
            parts[row][column] += left[step] * units[load][column].steps(start + step);
          }
        }
      }
#pragma unroll
      for (int i = 0; i < P::most_rows * P::lane_columns; ++i) {
        const int row = i / P::lane_columns, column = i % P::lane_columns;
        sums[row][column] += parts[row][column] * units[load][column].scale;
      }
    });
  }

  static __forceinline__ void finish(const auto& arguments, const Sums& sums) {
    __shared__ float of_warps[warps_per_column][P::most_rows][block_columns];
#pragma unroll
    for (int i = 0; i < P::most_rows * P::lane_columns; ++i) {
      const int row = i / P::lane_columns, column = i % P::lane_columns;
      float total = sums[row][column];
#pragma unroll
      for (int distance = smaller(P::lanes, warp_size) / 2; distance > 0; distance /= 2)
        total += __shfl_xor_sync(whole_warp, total, distance);
      if (threadIdx.x % smaller(P::lanes, warp_size) == 0)
        of_warps[threadIdx.x % P::lanes / warp_size][row][own_column() + column] = total;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < P::rows * block_columns; i += P::threads) {
      const int row = i / block_columns, column = blockIdx.x * block_columns + i % block_columns;
      float total = 0;
#pragma unroll
      for (const auto& part : of_warps) total += part[row][i % block_columns];
      if (column < P::columns) P::Epilogue::finish(arguments, row, column, splat<1>(total));
    }
  }

  static __forceinline__ void run(const auto& arguments) {
    let_next_kernel_start(arguments);
    const int first_column = blockIdx.x * block_columns + own_column();
    Units units;
    fetch(arguments, first_column, 0, units);
    const LeftRows<P> left_rows(arguments);
    wait_for_earlier_kernels();
    left_rows.prepare(arguments);

    Sums sums = {};
#pragma unroll 1
    for (int first = 0; first < P::depth; first += round) {
      if (first > 0) fetch(arguments, first_column, first, units);
      multiply(arguments, first, units, sums);
    }
    finish(arguments, sums);
  }
};

}  // namespace inferfuse
