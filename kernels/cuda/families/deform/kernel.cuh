// Any deformable convolution, in any layout, on the ordinary arithmetic units. It is for groups too narrow for the
// tensor cores. A thread computes a few filters of one pixel: those of one group, or in a depthwise layer of several.
#pragma once

#include "kernels/cuda/device/deformed_tap.cuh"
#include "kernels/cuda/device/epilogue.cuh"

namespace inferfuse {

template <class P>
struct DeformKernel {
  using G = typename P::Geometry;
  using Tap = DeformedTap<P>;
  using Sums = Vector<Wide<typename P::Image::Stored>, P::vector>;

  /// Adds the channels of the group, from `first` on, that have the same offsets.
  static __forceinline__ void add_span(const auto& arguments, Sums& sums, int row, int filter, int number, int first) {
    const int group_start = uint32(filter) / P::group_filters * P::group_channels;
    const Tap tap(G::under_tap(G::corner(row), number),
                  Tap::load_shift(arguments, row, Tap::point(group_start + first, number)));
    constexpr int loaded = P::depthwise ? P::vector : P::run_channels;
#pragma unroll 2
    for (int channel = first; channel < first + P::span; channel += P::run_channels) {
      const auto samples = tap.template blend<loaded>(tap.template load<loaded>(arguments, group_start + channel));
#pragma unroll
      for (int k = 0; k < P::run_channels; ++k) {
        const auto weights =
            P::Weights::template load<P::vector>(arguments, number * P::group_channels + channel + k, filter);
#pragma unroll
        for (int i = 0; i < P::vector; ++i) sums[i] += samples[P::depthwise ? i : k] * weights[i];
      }
    }
  }

  static __forceinline__ void run(const auto& arguments) {
    // Neighbouring threads follow whichever is contiguous in the image.
    const int thread = blockIdx.x * P::threads + threadIdx.x;
    const int row = P::follows_channels ? thread / P::vectors : thread % P::rows;
    const int filter = (P::follows_channels ? thread % P::vectors : thread / P::rows) * P::vector;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (row >= P::rows || filter >= P::vectors * P::vector) return;

    Sums sums{};
#pragma unroll 3
    for (int number = 0; number < G::taps; ++number) {
#pragma unroll 1
      for (int first = 0; first < P::group_channels; first += P::span)
        add_span(arguments, sums, row, filter, number, first);
    }
    P::Epilogue::finish(arguments, row, filter, sums);
  }
};

}  // namespace inferfuse
