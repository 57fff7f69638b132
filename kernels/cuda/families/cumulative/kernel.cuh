// Running totals, in 64 bits. A team walks along a line tile by tile. Each thread combines a few adjacent elements, and
// the team then works out what comes before each thread.
#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/team.cuh"

namespace inferfuse {

struct LogSumExp {
  template <class T>
  static __forceinline__ T identity() {
    return -infinity();
  }
  static __forceinline__ double combine(double a, double b) {
    const double high = primitive::max(a, b);
    return fabs(high) < infinity() ? high + log1p(exp(primitive::min(a, b) - high)) : high;
  }
};

template <class P>
struct CumulativeKernel {
  using T = Wide<typename P::Output::Stored>;
  using Total = If<is_float<T>, double, uint64>;
  static constexpr int share = P::team > warp_size ? 8 : 4;

  static __forceinline__ int position_at(int step) { return P::reverse ? P::length - 1 - step : step; }

  static __forceinline__ void run(const auto& arguments) {
    const int line = blockIdx.x * (P::threads / P::team) + threadIdx.x / P::team;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (line >= P::lines) return;

    const auto combine = [](Total a, Total b) -> Total { return P::How::combine(a, b); };
    const Total identity = P::How::template identity<Total>();
    Total carried = identity;
    for (int tile = 0; tile < P::length; tile += P::team * share) {
      const int first = tile + threadIdx.x % P::team * share;
      Total own[share];
      Total total = identity;
#pragma unroll
      for (int i = 0; i < share; ++i) {
        own[i] = first + i < P::length ? Total(P::Input::template load<1>(arguments, line, position_at(first + i))[0])
                                       : identity;
        total = combine(total, own[i]);
      }
      const Scanned<Total> scanned = scan_team<P::team>(total, identity, combine);
      total = combine(carried, scanned.before);
      carried = combine(carried, scanned.total);
#pragma unroll
      for (int i = 0; i < share; ++i) {
        const Total next = combine(total, own[i]);
        if (first + i < P::length)
          P::Output::store(arguments, line, position_at(first + i), splat<1>(T(P::exclusive ? total : next)));
        total = next;
      }
    }
  }
};

}  // namespace inferfuse
