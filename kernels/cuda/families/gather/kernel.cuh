// Gather. The data's rows are its axes up to the gathered one, and the output's are those up to the last of the
// indices.
#pragma once

#include "kernels/cuda/device/access.cuh"

namespace inferfuse {

template <class P>
struct GatherKernel {
  static __forceinline__ void run(const auto& arguments) {
    const uint32 thread = blockIdx.x * P::threads + threadIdx.x;
    const uint32 row = thread / P::vectors_per_row;
    const int column = thread % P::vectors_per_row * P::vector;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (row >= P::rows) return;

    int64 index = P::Indices::template load<1>(arguments, row % P::index_count, 0)[0];
    if (index < 0) index += P::choices;
    if (uint64(index) >= P::choices) {
      arguments.flags().bad_index = 1;
      index = 0;
    }
    const int source_row = row / P::index_count * P::choices + int(index);
    P::Output::store(arguments, row, column, P::Data::template load<P::vector>(arguments, source_row, column));
  }
};

}  // namespace inferfuse
