// Writes a part into the tensor that already lies in the output. Rows are the axes up to the updated one.
#pragma once

#include "kernels/cuda/device/access.cuh"

namespace inferfuse {

template <class P>
struct UpdateKernel {
  static __forceinline__ void run(const auto& arguments) {
    const uint32 thread = blockIdx.x * P::threads + threadIdx.x;
    const uint32 row = thread / P::vectors_per_row;
    const int column = thread % P::vectors_per_row * P::vector;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (row >= P::rows) return;

    const int64 start = P::Starts::template load<1>(arguments, row / P::rows_per_sample, 0)[0];
    if (uint64(start) >= P::start_count) {
      arguments.flags().bad_index = 1;
      return;
    }
    const int whole_row = row / P::part_length * P::whole_length + int(start) + row % P::part_length;
    P::Output::store(arguments, whole_row, column, P::Part::template load<P::vector>(arguments, row, column));
  }
};

}  // namespace inferfuse
