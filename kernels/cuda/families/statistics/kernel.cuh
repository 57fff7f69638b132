// The mean and the deviation of groups of channels. Rows are pixels and columns are channels.
//
// The blocks of an image each take a part of its pixels, and deal those out among slices of threads. Moments are merged
// within the block, and then by the image's last block to finish, always in the same order. At each level they are
// summed about the first term, because sums of squares about zero cancel when the mean is large.
#pragma once

#include "kernels/cuda/device/access.cuh"

namespace inferfuse {

/// Of some elements: their number, their mean, and the sum of their squared distances from it.
struct alignas(16) Moments {
  float count, mean, spread;
};

template <class P>
struct StatisticsKernel {
  static constexpr int lanes = P::channels / P::vector;
  static constexpr int slices = P::threads / lanes;
  static constexpr int group_channels = P::channels / P::groups;
  static constexpr int loads_in_flight = 4;

  struct Shared {
    float2 columns[slices][P::channels];
    float counts[slices];
    bool is_last;
  };

  /// Calls `take(group, merged)` with the merger of `term(group, 0)` to `term(group, terms - 1)`, in all threads of the
  /// group's team. The first term is not empty.
  static __forceinline__ void merge_groups(int terms, const auto& term, const auto& take) {
    constexpr int teams = P::threads / P::team;
#pragma unroll 1
    for (int first = 0; first < P::groups; first += teams) {
      // A team past the end repeats the last group, because its warp shuffles as a whole.
      const int group = smaller(first + threadIdx.x / P::team, P::groups - 1);
      const float origin = term(group, 0).mean;
      float count = 0, sum = 0, squares = 0;
#pragma unroll 8
      for (int i = threadIdx.x % P::team; i < terms; i += P::team) {
        const Moments part = term(group, i);
        const float distance = part.count > 0 ? part.mean - origin : 0;
        count += part.count;
        sum += part.count * distance;
        squares += part.spread + part.count * distance * distance;
      }
#pragma unroll
      for (int distance = P::team / 2; distance > 0; distance /= 2) {
        count += __shfl_xor_sync(whole_warp, count, distance);
        sum += __shfl_xor_sync(whole_warp, sum, distance);
        squares += __shfl_xor_sync(whole_warp, squares, distance);
      }
      if (first + threadIdx.x / P::team < P::groups) take(group, about_mean(count, origin, sum, squares));
    }
  }

  static __forceinline__ Moments about_mean(float count, float origin, float sum, float squares) {
    const float offset = count > 0 ? sum / count : 0;
    const float spread = squares - sum * offset;
    // Unlike a maximum, this keeps a NaN.
    return {count, origin + offset, spread < 0 ? 0 : spread};
  }

  static __forceinline__ void read_part(const auto& arguments, Shared& shared, int image, int part) {
    using Values = Vector<float, P::vector>;
    const int slice = threadIdx.x / lanes;
    const int column = threadIdx.x % lanes * P::vector;
    if (slice >= slices) return;
    const int first = part * P::part_pixels + slice;
    const int end = smaller((part + 1) * P::part_pixels, P::pixels);
    const auto load = [&](int pixel) {
      return P::Input::template load_stored<P::vector>(arguments, image * P::pixels + smaller(pixel, end - 1), column);
    };

    const Values origins = convert<float>(load(first));
    Values sums{}, squares{};
#pragma unroll 2
    for (int pixel = first; pixel < end; pixel += loads_in_flight * slices) {
      decltype(load(0)) stored[loads_in_flight];
#pragma unroll
      for (int turn = 0; turn < loads_in_flight; ++turn) stored[turn] = load(pixel + turn * slices);
#pragma unroll
      for (int turn = 0; turn < loads_in_flight; ++turn) {
        const Values values = convert<float>(stored[turn]);
#pragma unroll
        for (int i = 0; i < P::vector; ++i) {
          if (pixel + turn * slices >= end) continue;
          const float distance = values[i] - origins[i];
          sums[i] += distance;
          squares[i] += distance * distance;
        }
      }
    }
    const float count = first < end ? ceil_div(end - first, slices) : 0;
    if (column == 0) shared.counts[slice] = count;
#pragma unroll
    for (int i = 0; i < P::vector; ++i) {
      const Moments moments = about_mean(count, origins[i], sums[i], squares[i]);
      shared.columns[slice][column + i] = {moments.mean, moments.spread};
    }
  }

  static __forceinline__ void store(const auto& arguments, int image, int group, const Moments& moments) {
    const float factor = rsqrtf(moments.spread / moments.count + P::epsilon);
    for (int i = threadIdx.x % P::team; i < group_channels; i += P::team) {
      P::Means::store(arguments, image, group * group_channels + i, Vector<float, 1>{moments.mean});
      P::Factors::store(arguments, image, group * group_channels + i, Vector<float, 1>{factor});
    }
  }

  static __forceinline__ void run(const auto& arguments) {
    __shared__ Shared shared;
    const uint32 block = arguments.backwards ? P::blocks - 1 - blockIdx.x : blockIdx.x;
    const int image = block / P::parts;
    const int part = block % P::parts;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    read_part(arguments, shared, image, part);
    __syncthreads();

    const auto of_slice = [&](int group, uint32 i) {
      const float2 column = shared.columns[i / group_channels][group * group_channels + i % group_channels];
      return Moments{shared.counts[i / group_channels], column.x, column.y};
    };
    const auto finish = [&](int group, const Moments& moments) { store(arguments, image, group, moments); };
    if constexpr (known_equal<P::parts, 1>) {
      merge_groups(slices * group_channels, of_slice, finish);
    } else {
      // [image, part, group]
      float4* merged = (float4*)P::Workspace::start(arguments) + image * P::parts * P::groups;
      merge_groups(slices * group_channels, of_slice, [&](int group, const Moments& moments) {
        if (threadIdx.x % P::team == 0)
          merged[part * P::groups + group] = {moments.count, moments.mean, moments.spread};
      });
      __threadfence();
      __syncthreads();
      // The count wraps around to zero with the last block.
      if (threadIdx.x == 0)
        shared.is_last = atomicInc(reinterpret_cast<uint32*>(arguments.counters) + image, P::parts - 1) == P::parts - 1;
      __syncthreads();
      if (!shared.is_last) return;
      __threadfence();
      merge_groups(
          P::parts, [&](int group, int i) { return bit_cast<Moments>(__ldcg(merged + i * P::groups + group)); },
          finish);
    }
  }
};

}  // namespace inferfuse
