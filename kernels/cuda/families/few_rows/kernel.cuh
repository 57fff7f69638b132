// An inner product of very few rows, whose time is that of reading the weights. It needs no tensor core.
//
// Several lanes share a column. Each multiplies its own vectors of that column's weights by every row, and the lanes
// then add up. The first weights are loaded while earlier kernels still run; often they are all.
#pragma once

#include "kernels/cuda/device/left_rows.cuh"

namespace inferfuse {

template <class P>
struct FewRowsKernel {
  using Element = typename P::Right::Stored;
  static constexpr int vector = 16 / sizeof(Element);
  /// A round takes `loads` vectors from each lane.
  static constexpr int round = P::loads * P::lanes * vector;
  static constexpr int warps_per_column = ceil_div(P::lanes, warp_size);
  using Weights = Vector<Element, vector>[P::loads];

  /// Calls `visit(load, position in the depth)` for this lane's vectors of the round from `first` on.
  static __forceinline__ void for_each_vector(int first, const auto& visit) {
#pragma unroll
    for (int load = 0; load < P::loads; ++load) {
      const int position = first + (load * P::lanes + threadIdx.x % P::lanes) * vector;
      if (P::depth % round == 0 || position < P::depth) visit(load, position);
    }
  }

  static __forceinline__ void fetch(const auto& arguments, int column, int first, Weights& weights) {
    for_each_vector(first, [&](int load, int position) {
      weights[load] = P::Right::template load_stored<vector>(arguments, column, position);
      if (position + round < P::depth) prefetch_line(P::Right::address(arguments, column, position + round));
    });
  }

  static __forceinline__ void multiply(const auto& arguments, int first, const Weights& weights,
                                       float (&sums)[P::rows]) {
    for_each_vector(first, [&](int load, int position) {
      const auto right = convert<float>(weights[load]);
#pragma unroll
      for (int row = 0; row < P::rows; ++row) {
        const auto left = LeftRows<P>::template load<vector>(arguments, row, position);
        float part = 0;
        // The last vector may reach into the padding of its line, which can hold anything.
#pragma unroll
        for (int i = 0; i < vector; ++i) {
          if (P::depth % vector == 0 || position + i < P::depth) part += left[i] * right[i];
        }
        sums[row] += part;
      }
    });
  }

  /// Returns the total of the row that has this lane's number, if there is one.
  static __forceinline__ float add_lanes(float (&sums)[P::rows]) {
    float own = 0;
#pragma unroll
    for (int row = 0; row < P::rows; ++row) {
#pragma unroll
      for (int distance = smaller(P::lanes, warp_size) / 2; distance > 0; distance /= 2)
        sums[row] += __shfl_xor_sync(whole_warp, sums[row], distance);
      if (threadIdx.x % smaller(P::lanes, warp_size) == row) own = sums[row];
    }
    if constexpr (warps_per_column > 1) {
      __shared__ float of_threads[P::threads];
      of_threads[threadIdx.x] = own;
      __syncthreads();
      for (int warp = 1; warp < warps_per_column && threadIdx.x % P::lanes < P::rows; ++warp)
        own += of_threads[threadIdx.x + warp * warp_size];
    }
    return own;
  }

  static __forceinline__ void run(const auto& arguments) {
    const int index = (blockIdx.x * P::threads + threadIdx.x) / P::lanes;
    const int column = smaller(index, P::columns - 1);
    let_next_kernel_start(arguments);
    if (!P::Right::is_constant) wait_for_earlier_kernels();
    Weights weights;
    fetch(arguments, column, 0, weights);
    P::Epilogue::prefetch_constants(arguments, column);
    const LeftRows<P> left_rows(arguments);
    if (P::Right::is_constant) wait_for_earlier_kernels();
    const int row = threadIdx.x % P::lanes;
    const bool finishes = row < P::rows && index < P::columns;
    const auto finish = P::Epilogue::with_operands(arguments, smaller(row, P::rows - 1), column);
    left_rows.prepare(arguments);

    float sums[P::rows] = {};
#pragma unroll 1
    for (int first = 0; first < P::depth; first += round) {
      if (first > 0) fetch(arguments, column, first, weights);
      multiply(arguments, first, weights, sums);
    }
    const float total = add_lanes(sums);
    if (finishes) P::Epilogue::Output::store(arguments, row, column, finish(total));
  }
};

}  // namespace inferfuse
