#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/tile.cuh"
#include "kernels/cuda/families/tensor_core/sources.cuh"

namespace inferfuse {

/// A convolution in narrow groups. A tile of Span filters sees only the Span channels of the same numbers, so a step is
/// one tap. The host has filled its weights out with zeros between the groups.
///
/// Those zeros pass a NaN or an infinity on to the other groups, so a row that met one is summed again, group by group.
/// For that, Input is the input as pixels by channels, and Weights the filled weights as taps and filters by channels.
template <class Element, int LeftMap, int RightMap, int Span, class G, int GroupWidth, int Filters, auto Rows,
          class Input, class Weights>
struct GroupedSource : ConvolutionSource<Element, LeftMap, RightMap, Span, G> {
  template <bool Multicast>
  static __forceinline__ void load_left(const auto& arguments, void* tile, TilePlace at, uint32 step, Barrier& barrier,
                                        uint16 /*blocks*/) {
    static_assert(!Multicast);
    const Pixel corner = G::corner(at.row);
    const Pixel tap = G::under_tap({}, step);
    load_tap(tile, arguments.maps[LeftMap], {at.column, corner.x, corner.y, corner.image}, tap.x, tap.y, barrier);
  }

  /// Integers have no such values.
  static constexpr bool mends_sums = sizeof(Element) > 1;

  template <int Strips>
  struct MendedSums {
    Patch<float> patches[Strips][Span / patch_size];

    __forceinline__ Patch<float> patch(int strip, int index) const { return patches[strip][index]; }
  };

  /// `sums` are a warp's, over `taps` taps from `first_tap` on. Its strips start at `at`, and are StripRows apart.
  template <int Strips, int StripRows>
  static __forceinline__ auto mend(const auto& arguments, const auto& sums, TilePlace at, int first_tap, int taps) {
    constexpr int patches = Span / patch_size;
    MendedSums<Strips> mended;
    // One such value spoils all of a row's sums, so one sum of each of the thread's rows tells.
    float probe = 0;
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip) {
#pragma unroll
      for (int index = 0; index < patches; ++index) mended.patches[strip][index] = sums.patch(strip, index);
      probe += mended.patches[strip][0][0] + mended.patches[strip][0][2];
    }
    if (fabsf(probe) < infinity()) [[likely]]
      return mended;

    // This array is indexed at run time, so it lies in local memory and takes no registers from the usual path.
    float exact[Strips * patches * 8];
#pragma unroll 1
    for (int item = 0; item < Strips * patches * 8; ++item) {
      const int row = at.row + item / (patches * 8) * StripRows + lane_index() / 4 + item / 2 % 2 * 8;
      const int filter =
          at.column + item / 8 % patches * patch_size + lane_index() % 4 * 2 + item / 4 % 2 * 8 + item % 2;
      exact[item] = row < Rows && filter < Filters ? sum_of_group(arguments, row, filter, first_tap, taps) : 0;
    }
#pragma unroll
    for (int i = 0; i < Strips * patches * 8; ++i) mended.patches[i / (patches * 8)][i / 8 % patches][i % 8] = exact[i];
    return mended;
  }

  static __forceinline__ float sum_of_group(const auto& arguments, int row, int filter, int first_tap, int taps) {
    const Pixel corner = G::corner(row);
    const int first_channel = filter / GroupWidth * GroupWidth;
    float sum = 0;
#pragma unroll 1
    for (int tap = first_tap; tap < first_tap + taps; ++tap) {
      const Pixel pixel = G::under_tap(corner, tap);
      if (!G::inside(pixel)) continue;
#pragma unroll 1
      for (int channel = first_channel; channel < first_channel + GroupWidth; ++channel) {
        sum += Input::template load<1>(arguments, G::input_row(pixel), channel)[0] *
               Weights::template load<1>(arguments, tap * Filters + filter, channel % Span)[0];
      }
    }
    return sum;
  }
};

}  // namespace inferfuse
