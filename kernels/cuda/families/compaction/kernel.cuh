// Counting and listing the true elements of a mask. A block takes a chunk, and each thread a few adjacent elements.
#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/extents.cuh"
#include "kernels/cuda/device/team.cuh"

namespace inferfuse {

/// A thread's part of its block's chunk.
template <class P>
struct MaskPart {
  int first = (blockIdx.x * P::threads + threadIdx.x) * P::share;
  /// A bit for each element.
  uint32 flags = 0;
  Scanned<int> counts;

  explicit __forceinline__ MaskPart(const auto& arguments) {
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
#pragma unroll
    for (int i = 0; i < P::share; ++i) {
      if (first + i < P::elements && P::Mask::template load<1>(arguments, first + i, 0)[0] != 0) flags |= 1 << i;
    }
    counts = scan_team<P::threads>(__popc(flags), 0, [](int a, int b) { return a + b; });
  }
};

template <class P>
struct CountKernel {
  static __forceinline__ void run(const auto& arguments) {
    const MaskPart<P> part(arguments);
    if (threadIdx.x == 0) P::Output::store(arguments, blockIdx.x, 0, splat<1>(int64{part.counts.total}));
  }
};

template <class P>
struct LocateKernel {
  static __forceinline__ void run(const auto& arguments) {
    const MaskPart<P> part(arguments);
    int place = part.counts.before;
    if (blockIdx.x > 0) place += int(P::Totals::template load<1>(arguments, blockIdx.x - 1, 0)[0]);
    // The tuner runs kernels on any data, whose totals may not be those of the mask.
    for (uint32 flags = part.flags; flags != 0 && uint32(place) < uint32(P::count); flags &= flags - 1, ++place) {
      int rest = part.first + __ffs(flags) - 1;
#pragma unroll
      for (int axis = P::Shape::rank - 1; axis >= 0; --axis) {
        P::Output::store(arguments, axis, place, splat<1>(int64{axis > 0 ? rest % P::Shape::at(axis) : rest}));
        rest /= P::Shape::at(axis);
      }
    }
  }
};

}  // namespace inferfuse
