// An epilogue and nothing else. With the identity as its formula, it is the copy between layouts and types.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"

namespace inferfuse {

template <class P>
struct PointwiseKernel {
  static __forceinline__ void run(const auto& arguments) {
    const uint32 block = arguments.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const uint32 index = block * P::threads + threadIdx.x;
    const int row = index / P::vectors_per_row;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (row < P::rows)
      P::Epilogue::finish(arguments, row, index % P::vectors_per_row * P::vector, Vector<float, P::vector>{});
  }
};

}  // namespace inferfuse
