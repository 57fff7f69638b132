// The keys that each row of a mask leaves visible, as graph/operators/key_spans.h defines them. A warp has a row.
#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/team.cuh"

namespace inferfuse {

template <class P>
struct KeySpansKernel {
  static __forceinline__ void run(const auto& arguments) {
    const int row = (blockIdx.x * P::threads + threadIdx.x) / warp_size;
    const int lane = threadIdx.x % warp_size;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (row >= P::rows) return;

    int first = P::keys, end = 0, zeros = 0;
#pragma unroll 8
    for (int key = lane; key < P::keys; key += warp_size) {
      const float mask = P::Mask::template load<1>(arguments, row, key)[0];
      if (!(mask <= P::hiding)) first = smaller(first, key), end = key + 1;
      zeros += mask == 0;
    }
    first = across_warp(first, smaller);
    end = across_warp(end, larger);
    zeros = across_warp(zeros, [](int a, int b) { return a + b; });
    if (end == 0) first = 0, end = P::keys;
    if (lane < 3)
      P::Output::store(arguments, row, lane, splat<1>(lane == 0 ? first : lane == 1 ? end : zeros == end - first));
  }
};

}  // namespace inferfuse
