// The same bits as another type, one element per thread.
#pragma once

#include "kernels/cuda/device/access.cuh"

namespace inferfuse {

template <class P>
struct ReinterpretKernel {
  static __forceinline__ void run(const auto& arguments) {
    const uint32 position = blockIdx.x * P::threads + threadIdx.x;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (position >= P::elements) return;
    // A float32 may be stored in 16 bits.
    const auto value = convert<typename P::From>(P::Input::template load_stored<1>(arguments, position, 0));
    P::Output::store(arguments, position, 0, bit_cast<Vector<typename P::To, 1>>(value));
  }
};

}  // namespace inferfuse
