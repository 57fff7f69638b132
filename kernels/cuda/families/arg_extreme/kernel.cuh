// ArgMax and ArgMin. A team takes a line, and finds the least of its elements' keys and positions.
#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/ranking.cuh"
#include "kernels/cuda/device/team.cuh"

namespace inferfuse {

template <class P>
struct ArgExtremeKernel {
  using T = Wide<typename P::Input::Stored>;
  using Key = KeyOf<T>;
  using Entry = Ranked<Key>;

  /// Of equal elements, the one with the lowest rank wins.
  static __forceinline__ int rank_of(int position) { return P::last ? P::length - 1 - position : position; }

  static __forceinline__ void run(const auto& arguments) {
    const int line = blockIdx.x * (P::threads / P::team) + threadIdx.x / P::team;
    const int member = threadIdx.x % P::team;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (line >= P::lines) return;

    const auto better = [](Entry a, Entry b) { return b < a ? b : a; };
    const Entry none{~Key{0}, ~Key{0}};
    Entry best = none;
#pragma unroll 4
    for (int position = member; position < P::length; position += P::team) {
      const T x = P::Input::template load<1>(arguments, line, position)[0];
      best = better(best, {x != x ? 0 : P::largest ? ~ordered_key(x) : ordered_key(x), Key(rank_of(position))});
    }
    best = scan_team<P::team>(best, none, better).total;
    if (member == 0) P::Output::store(arguments, line, 0, splat<1>(int64{rank_of(int(best.index))}));
  }
};

}  // namespace inferfuse
