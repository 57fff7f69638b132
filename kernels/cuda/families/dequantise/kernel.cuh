// Widens packed rows: those that were gathered from a table, or the weights of a product of many rows.
#pragma once

#include "kernels/cuda/device/packed.cuh"

namespace inferfuse {

template <class P>
struct DequantiseKernel {
  using Unit = PackedUnit<P>;

  static __forceinline__ void run(const auto& arguments) {
    constexpr int units = ceil_div(P::depth, Unit::size);
    const int thread = blockIdx.x * P::threads + threadIdx.x;
    const int row = thread / units;
    const int first = thread % units * Unit::size;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (row >= P::rows) return;

    const Unit unit = Unit::load(arguments, row, first);
    Vector<float, Unit::size> numbers;
#pragma unroll
    for (int i = 0; i < Unit::size; ++i) numbers[i] = unit.steps(i) * unit.scale;
    if constexpr (P::depth % Unit::size == 0) {
      P::Output::store(arguments, row, first, numbers);
    } else {
#pragma unroll
      for (int i = 0; i < Unit::size; ++i) {
        if (first + i < P::depth) P::Output::store(arguments, row, first + i, splat<1>(numbers[i]));
      }
    }
  }
};

}  // namespace inferfuse
