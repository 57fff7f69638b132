// The windows of convolutions and pools. Kernels see three spatial axes; the host fills up with axes of size 1.
#pragma once

#include "kernels/cuda/device/given.cuh"

namespace inferfuse {

template <auto Input, auto Output, int Taps, int Stride, int Dilation, auto Padding>
struct WindowAxis {
  static constexpr auto input = Input;
  static constexpr auto output = Output;
  static constexpr int taps = Taps;
  static constexpr int stride = Stride;
  static constexpr int dilation = Dilation;
  static constexpr auto padding = Padding;
  static constexpr int span = (Taps - 1) * Dilation + 1;

  /// The input position under an output position's first tap.
  static constexpr int start(int position) { return position * Stride - Padding; }
  /// Whether a position under some tap of an existing output is inside the input.
  static constexpr bool inside(int position) {
    return (known_equal<Padding, 0> && start(Output - 1) + span <= Input) || uint32(position) < Input;
  }
};

struct Pixel {
  int image, z, y, x;
};

template <class DepthAxis, class HeightAxis, class WidthAxis>
struct Geometry {
  using Z = DepthAxis;
  using Y = HeightAxis;
  using X = WidthAxis;
  static constexpr int taps = Z::taps * Y::taps * X::taps;

  /// The input pixel under the first tap of an output row. Rows count pixels through all images.
  static __forceinline__ Pixel corner(uint32 row) {
    const uint32 line = row / X::output;
    const uint32 plane = line / Y::output;
    return {int(plane / Z::output), Z::start(plane % Z::output), Y::start(line % Y::output), X::start(row % X::output)};
  }

  static constexpr Pixel under_tap(Pixel corner, uint32 tap) {
    return {corner.image, corner.z + int(tap / (Y::taps * X::taps)) * Z::dilation,
            corner.y + int(tap / X::taps % Y::taps) * Y::dilation, corner.x + int(tap % X::taps) * X::dilation};
  }

  static constexpr bool inside(Pixel pixel) { return Z::inside(pixel.z) && Y::inside(pixel.y) && X::inside(pixel.x); }

  static constexpr int input_row(Pixel pixel) {
    return ((pixel.image * Z::input + pixel.z) * Y::input + pixel.y) * X::input + pixel.x;
  }
};

}  // namespace inferfuse
