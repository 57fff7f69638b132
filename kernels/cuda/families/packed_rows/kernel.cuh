// An inner product of very few rows with packed weights, which are widened in registers and multiplied in float32.
//
// A warp has a few columns. Each lane multiplies its own units of their weights by every row, and the lanes then add
// up. The first weights are fetched while earlier kernels still run.
#pragma once

#include "kernels/cuda/device/left_rows.cuh"
#include "kernels/cuda/device/packed.cuh"

namespace inferfuse {

template <class P>
struct PackedRowsKernel {
  using Unit = PackedUnit<P>;
  using Sums = float[P::most_rows][P::warp_columns];
  static_assert(P::most_rows * P::warp_columns <= warp_size);

  /// With zeros past the row's end.
  static __forceinline__ Vector<float, Unit::size> load_left(const auto& arguments, int row, int first) {
    if constexpr (P::depth % Unit::size != 0) {
      if (first + Unit::size > P::depth) {
        Vector<float, Unit::size> left;
#pragma unroll
        for (int i = 0; i < Unit::size; ++i)
          left[i] = first + i < P::depth ? LeftRows<P>::template load<1>(arguments, row, first + i)[0] : 0;
        return left;
      }
    }
    return LeftRows<P>::template load<Unit::size>(arguments, row, first);
  }

  /// Each lane brings one line of each column's codes into the L2 cache.
  static __forceinline__ void prefetch(const auto& arguments, int first_column, int lane) {
    constexpr int line_bytes = 128;
#pragma unroll
    for (int column = 0; column < P::warp_columns; ++column) {
      if (lane * line_bytes < P::depth * P::bits / 8)
        prefetch_line(P::Codes::address(arguments, smaller(first_column + column, P::columns - 1), lane * line_bytes));
    }
  }

  static __forceinline__ void multiply(const auto& arguments, int first_column, int first, Sums& sums) {
    Unit units[P::warp_columns];
#pragma unroll
    for (int column = 0; column < P::warp_columns; ++column)
      units[column] = Unit::load(arguments, smaller(first_column + column, P::columns - 1), first);
#pragma unroll
    for (int row = 0; row < P::most_rows; ++row) {
      if (row > 0 && row >= P::rows) break;
      const auto left = load_left(arguments, row, first);
#pragma unroll
      for (int column = 0; column < P::warp_columns; ++column) {
        float part = 0;
#pragma unroll
        for (int i = 0; i < Unit::size; ++i) part += left[i] * units[column].steps(i);
        sums[row][column] += part * units[column].scale;
      }
    }
  }

  static __forceinline__ void run(const auto& arguments) {
    const int lane = threadIdx.x % warp_size;
    const int first_column = (blockIdx.x * P::threads + threadIdx.x) / warp_size * P::warp_columns;
    let_next_kernel_start();
    prefetch(arguments, first_column, lane);
    LeftRows<P>::prefetch(arguments);
    wait_for_earlier_kernels();
    LeftRows<P>::prepare(arguments);

    Sums sums = {};
#pragma unroll 2
    for (int first = lane * Unit::size; first < P::depth; first += warp_size * Unit::size)
      multiply(arguments, first_column, first, sums);

    // Each lane finishes the sum that has its number.
    float own = 0;
#pragma unroll
    for (int i = 0; i < P::most_rows * P::warp_columns; ++i) {
      float total = sums[i / P::warp_columns][i % P::warp_columns];
#pragma unroll
      for (int distance = warp_size / 2; distance > 0; distance /= 2)
        total += __shfl_xor_sync(whole_warp, total, distance);
      if (lane == i) own = total;
    }
    const int row = lane / P::warp_columns;
    const int column = first_column + lane % P::warp_columns;
    if (row < P::rows && column < P::columns) P::Epilogue::finish(arguments, row, column, splat<1>(own));
  }
};

}  // namespace inferfuse
