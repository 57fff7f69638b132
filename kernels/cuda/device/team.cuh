// Work that a team of threads does together. A team is one thread, one warp, or a whole block of several warps.
#pragma once

#include "kernels/cuda/device/core.cuh"

namespace inferfuse {

/// The value of lane `lane`, of any type that is made of words.
template <class T>
__forceinline__ T from_lane(const T& value, int lane) {
  auto words = bit_cast<Vector<uint32, sizeof(T) / 4>>(value);
#pragma unroll
  for (int i = 0; i < sizeof(T) / 4; ++i) words[i] = __shfl_sync(whole_warp, words[i], lane);
  return bit_cast<T>(words);
}

/// Gives every lane the values of all, combined.
template <class T>
__forceinline__ T across_warp(T value, const auto& combine) {
#pragma unroll
  for (int distance = warp_size / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
  return value;
}

/// Of two lanes `distance` apart, the lower gets the sum of their `first`, and the upper that of their `second`.
__forceinline__ float exchange_sums(float first, float second, int distance) {
  const bool upper = threadIdx.x & distance;
  return (upper ? second : first) + __shfl_xor_sync(whole_warp, upper ? first : second, distance);
}

/// Among each four lanes, element `i` of lane `j` trades places with element `j` of lane `i`.
template <int N>
__forceinline__ void transpose_in_quad(Vector<Vector<float, N>, 4>& rows) {
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
    const bool upper = threadIdx.x & distance;
#pragma unroll
    for (int i = 0; i < 2 * N; ++i) {
      const int row = i / N * (3 - distance);
      float &first = rows[row][i % N], &second = rows[row + distance][i % N];
      const float other = __shfl_xor_sync(whole_warp, upper ? first : second, distance);
      first = upper ? other : first;
      second = upper ? second : other;
    }
  }
}

template <class T>
struct Scanned {
  /// The values of the earlier threads, combined.
  T before;
  T total;
};

/// All the team's threads must call it. The order of the work is fixed, so every run gives the same bits.
template <int Team, class T>
__forceinline__ Scanned<T> scan_team(T value, T identity, const auto& combine) {
  if constexpr (Team == 1) {
    return {identity, value};
  } else {
    const int lane = threadIdx.x % warp_size;
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const T earlier = from_lane(value, larger(lane - distance, 0));
      if (lane >= distance) value = combine(earlier, value);
    }
    const T previous = from_lane(value, larger(lane - 1, 0));
    const Scanned<T> in_warp{lane > 0 ? previous : identity, from_lane(value, warp_size - 1)};
    if constexpr (Team == warp_size) {
      return in_warp;
    } else {
      __shared__ T totals[Team / warp_size];
      const int warp = threadIdx.x / warp_size;
      if (lane == 0) totals[warp] = in_warp.total;
      __syncthreads();
      const Scanned<T> warps =
          scan_team<warp_size>(lane < Team / warp_size ? totals[lane] : identity, identity, combine);
      __syncthreads();
      return {combine(from_lane(warps.before, warp), in_warp.before), warps.total};
    }
  }
}

}  // namespace inferfuse
