// Reductions. The input's rows are the reduced axes and its columns the kept ones; the output is one row.
// A block takes `lanes` vectors of columns, and deals the rows out among `slices` threads for each.
#pragma once

#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/epilogue.cuh"

namespace inferfuse {

template <class P>
struct ReduceKernel {
  using T = Wide<typename P::OnLoad::Output::Stored>;
  using How = typename P::How;
  using Values = Vector<T, P::vector>;

  static __forceinline__ void run(const auto& arguments) {
    // Neighbouring threads follow whichever axis is contiguous in memory.
    const int lane = P::rows_are_contiguous ? threadIdx.x / P::slices : threadIdx.x % P::lanes;
    const int slice = P::rows_are_contiguous ? threadIdx.x % P::slices : threadIdx.x / P::lanes;
    const int column = (blockIdx.x * P::lanes + lane) * P::vector;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();

    Values totals = splat<P::vector>(How::template identity<T>());
    if (column < P::columns) {
#pragma unroll 8
      for (int step = 0; step < ceil_div(P::rows, P::slices); ++step) {
        const int row = step * P::slices + slice;
        if (row < P::rows)
          combine_into<How>(totals, P::OnLoad::apply(P::Input::template load<P::vector>(arguments, row, column)));
      }
    }

    __shared__ Values partial[P::threads];
    constexpr int slice_distance = P::rows_are_contiguous ? 1 : P::lanes;
#pragma unroll
    for (int half = P::slices / 2; half > 0; half /= 2) {
      if (slice >= half && slice < 2 * half) partial[threadIdx.x] = totals;
      __syncthreads();
      if (slice < half) combine_into<How>(totals, partial[threadIdx.x + half * slice_distance]);
    }

    if (slice > 0 || column >= P::columns) return;
    if constexpr (P::mean) {
#pragma unroll
      for (int i = 0; i < P::vector; ++i) totals[i] /= P::rows;
    }
    P::Epilogue::finish(arguments, 0, column, totals);
  }
};

}  // namespace inferfuse
