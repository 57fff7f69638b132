// A convolution of integers whose input has a zero point, though the copy engine pads with 0:
//
//   sum((x - zero) w) = sum(x w) - zero sum(w), both over the taps that lie inside the image.
//
// The second term depends only on the filter, and on how many taps each side's padding cuts off. So it comes from a
// small table, and the sums start from it. codegen/hopper/zero_point.cpp makes the table.
#pragma once

#include "kernels/cuda/device/geometry.cuh"
#include "kernels/cuda/device/hopper/patch.cuh"

namespace inferfuse {

/// The most taps that the padding can cut off at the two ends of an axis.
template <int Before, int After>
struct Cuts {
  static constexpr int count = (Before + 1) * (After + 1);

  /// Which of them a window has that starts at this position of the input.
  template <class Axis>
  static __forceinline__ int at(int start) {
    const auto taps = [](int overhang, int most) {
      return smaller(int(uint32(larger(overhang, 0) + Axis::dilation - 1) / Axis::dilation), most);
    };
    return taps(-start, Before) * (After + 1) + taps(start + Axis::span - Axis::input, After);
  }
};

/// The Table has a row for each combination of cuts, and then one of zeros. Its rows have whole patches.
template <class Table, class G, class Z, class Y, class X>
struct ZeroPointTerms {
  /// Fills a warp's sums, which lie where `place` says. Of the blocks that share a depth, only one `takes_terms`.
  template <class Shape, int Columns, int Strips>
  static __forceinline__ void start(const auto& arguments, const auto& place,
                                    Accumulators<Columns, int> (&sums)[Strips], bool takes_terms = true) {
    constexpr int last_patch = (Shape::columns - 1) / patch_size * patch_size;
#pragma unroll
    for (int i = 0; i < 2 * Strips; ++i) {
      const int pixel = place.template patch<Shape>(i / 2, 0).row_of_lane(i % 2 == 1);
      const int row = takes_terms ? row_for(G::corner(pixel)) : Z::count * Y::count * X::count;
#pragma unroll
      for (int eighth = 0; eighth < Columns / 8; ++eighth) {
        const int first = place.column + eighth / 2 * patch_size;
        const int patch = Shape::columns % Columns == 0 ? first : smaller(first, last_patch);
        const auto pair = Table::template load_stored<2>(arguments, row, patch + eighth % 2 * 8 + lane_index() % 4 * 2);
        Patch<int>& terms = sums[i / 2].patches[eighth / 2];
        terms[eighth % 2 * 4 + i % 2 * 2] = pair[0];
        terms[eighth % 2 * 4 + i % 2 * 2 + 1] = pair[1];
      }
    }
  }

 private:
  static __forceinline__ int row_for(Pixel corner) {
    const int plane = Z::template at<typename G::Z>(corner.z);
    const int line = plane * Y::count + Y::template at<typename G::Y>(corner.y);
    return line * X::count + X::template at<typename G::X>(corner.x);
  }
};

}  // namespace inferfuse
