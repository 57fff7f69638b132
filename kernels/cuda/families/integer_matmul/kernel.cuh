// Matrix products of integers that tensor cores do not take, one result per thread. They wrap.
#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/primitives.cuh"

namespace inferfuse {

template <class P>
struct IntegerMatMulKernel {
  static __forceinline__ void run(const auto& arguments) {
    const uint32 position = blockIdx.x * P::threads + threadIdx.x;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (position >= P::elements) return;

    // Rows are counted on through the batch.
    const int row = position / P::columns;
    const int column = position % P::columns;
    const int first_right_row = P::shares_right ? 0 : row / P::rows * P::depth;
    typename P::Output::Stored sum = 0;
    for (int k = 0; k < P::depth; ++k) {
      sum = primitive::add(sum, primitive::mul(P::Left::template load<1>(arguments, row, k)[0],
                                               P::Right::template load<1>(arguments, first_right_row + k, column)[0]));
    }
    P::Output::store(arguments, row, column, splat<1>(sum));
  }
};

}  // namespace inferfuse
