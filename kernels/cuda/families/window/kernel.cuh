// Windows that keep channels apart: pools and depthwise convolutions. Rows are pixels and columns are channels.
// A thread computes a few channels of a small tile of pixels, and loads each input pixel under that tile once.
#pragma once

#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/geometry.cuh"

namespace inferfuse {

// What a window does with its taps. `padding` is what stands in for a pixel outside the input.

template <class P>
struct MaxPooling {
  using T = Wide<typename P::Input::Stored>;
  using Values = Vector<T, P::vector>;

  __forceinline__ MaxPooling(const auto& /*arguments*/, int /*channel*/) {}
  static __forceinline__ T padding() { return Maximum::identity<T>(); }
  __forceinline__ void add(Values& totals, const Values& pixel, int /*tap*/) const {
    combine_into<Maximum>(totals, pixel);
  }
  static __forceinline__ void finish(Values& /*totals*/, Pixel /*corner*/) {}
};

template <class P>
struct AveragePooling {
  using T = Wide<typename P::Input::Stored>;
  using Values = Vector<T, P::vector>;
  using G = typename P::Geometry;

  __forceinline__ AveragePooling(const auto& /*arguments*/, int /*channel*/) {}
  static __forceinline__ T padding() { return 0; }
  __forceinline__ void add(Values& totals, const Values& pixel, int /*tap*/) const { combine_into<Sum>(totals, pixel); }

  static __forceinline__ void finish(Values& totals, Pixel corner) {
    const T scale = T(1) / (counted<typename G::Z>(corner.z, P::counted_before_z, P::counted_after_z) *
                            counted<typename G::Y>(corner.y, P::counted_before_y, P::counted_after_y) *
                            counted<typename G::X>(corner.x, P::counted_before_x, P::counted_after_x));
#pragma unroll
    for (int i = 0; i < P::vector; ++i) totals[i] *= scale;
  }

 private:
  template <class A>
  static __forceinline__ int counted(int start, int before, int after) {
    int count = 0;
    for (int tap = 0; tap < A::taps; ++tap)
      count += uint32(start + tap * A::dilation + before) < before + A::input + after;
    return count;
  }
};

template <class P>
struct DepthwiseFilter {
  using T = float;
  using Values = Vector<float, P::vector>;
  using Weights = typename P::Weights;

  __forceinline__ DepthwiseFilter(const auto& arguments, int channel) {
    if constexpr (!Weights::is_constant) wait_for_earlier_kernels();
#pragma unroll
    for (int tap = 0; tap < P::Geometry::taps; ++tap)
      weights_[tap] = Weights::template load<P::vector>(arguments, tap, channel);
  }
  static __forceinline__ float padding() { return 0; }
  __forceinline__ void add(Values& totals, const Values& pixel, int tap) const {
#pragma unroll
    for (int i = 0; i < P::vector; ++i) totals[i] += pixel[i] * weights_[tap][i];
  }
  static __forceinline__ void finish(Values& /*totals*/, Pixel /*corner*/) {}

 private:
  Values weights_[P::Geometry::taps];
};

template <class P>
struct WindowKernel {
  using Operation = typename P::template Operation<P>;
  using Values = typename Operation::Values;
  using G = typename P::Geometry;
  using Z = typename G::Z;
  using Y = typename G::Y;
  using X = typename G::X;

  static constexpr int patch_width = (P::tile_width - 1) * X::stride + X::span;
  static constexpr int patch_height = (P::tile_height - 1) * Y::stride + Y::span;
  /// Only a pool of one pixel per thread has a window too large to unroll.
  static constexpr bool unrolled = G::taps <= 64;

  /// The tap through which output `position` of a tile sees position `offset` of its patch, or -1.
  template <class A>
  static constexpr int tap_between(int position, int offset) {
    const int distance = offset - position * A::stride;
    return distance >= 0 && distance < A::span && distance % A::dilation == 0 ? distance / A::dilation : -1;
  }

  static __forceinline__ Values load_pixel(const auto& arguments, Pixel pixel, int channel) {
    const bool inside = Z::inside(pixel.z) && uint32(pixel.y) < Y::input && uint32(pixel.x) < X::input;
    // Choosing between stored values leaves the loads free of any dependent instruction, so they all overlap.
    auto stored = splat<P::vector>(convert<typename P::Input::Stored>(Operation::padding()));
    if (inside) stored = P::Input::template load_stored<P::vector>(arguments, G::input_row(pixel), channel);
    return convert<typename Operation::T>(stored);
  }

  static __forceinline__ void run(const auto& arguments) {
    constexpr uint32 vectors = P::channels / P::vector;
    const uint32 block = arguments.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const uint32 thread = block * P::threads + threadIdx.x;
    const int channel = thread % vectors * P::vector;
    const uint32 tile = thread / vectors;
    const int x = tile % P::tiles_across * P::tile_width;
    const int y = tile / P::tiles_across % P::tiles_down * P::tile_height;
    const uint32 plane = tile / P::tiles_across / P::tiles_down;
    const Pixel corner{int(plane / Z::output), Z::start(plane % Z::output), Y::start(y), X::start(x)};

    let_next_kernel_start(arguments);
    const Operation operation(arguments, channel);
    P::Epilogue::prefetch_constants(arguments, channel);
    wait_for_earlier_kernels();
    if (corner.image >= P::images) return;

    Values totals[P::tile_height][P::tile_width];
    for_each_output([&](int row, int column) { totals[row][column] = splat<P::vector>(Operation::padding()); });
#pragma unroll(unrolled ? Z::taps : 1)
    for (int tap_z = 0; tap_z < Z::taps; ++tap_z) {
#pragma unroll(unrolled ? patch_height : 1)
      for (int down = 0; down < patch_height; ++down) {
#pragma unroll(unrolled ? patch_width : 4)
        for (int across = 0; across < patch_width; ++across) {
          const Pixel source{corner.image, corner.z + tap_z * Z::dilation, corner.y + down, corner.x + across};
          const Values pixel = load_pixel(arguments, source, channel);
          for_each_output([&](int row, int column) {
            const int tap_y = tap_between<Y>(row, down);
            const int tap_x = tap_between<X>(column, across);
            if (tap_y >= 0 && tap_x >= 0)
              operation.add(totals[row][column], pixel, (tap_z * Y::taps + tap_y) * X::taps + tap_x);
          });
        }
      }
    }

    // All operands are loaded before the first store, which might alias them as far as the compiler knows.
    using Output = typename P::Epilogue::Output;
    Vector<typename Output::Stored, P::vector> results[P::tile_height][P::tile_width];
    const auto for_each_existing = [&](const auto& visit) {
      for_each_output([&](int row, int column) {
        const bool exists = (known_multiple<Y::output, P::tile_height> || y + row < Y::output) &&
                            (known_multiple<X::output, P::tile_width> || x + column < X::output);
        if (exists) visit(row, column, (plane * Y::output + y + row) * X::output + x + column);
      });
    };
    for_each_existing([&](int row, int column, int pixel) {
      Operation::finish(totals[row][column], {0, corner.z, Y::start(y + row), X::start(x + column)});
      results[row][column] =
          convert<typename Output::Stored>(P::Epilogue::evaluate(arguments, pixel, channel, totals[row][column]));
    });
    for_each_existing(
        [&](int row, int column, int pixel) { Output::store(arguments, pixel, channel, results[row][column]); });
  }

  static __forceinline__ void for_each_output(const auto& visit) {
#pragma unroll
    for (int row = 0; row < P::tile_height; ++row) {
#pragma unroll
      for (int column = 0; column < P::tile_width; ++column) visit(row, column);
    }
  }
};

}  // namespace inferfuse
