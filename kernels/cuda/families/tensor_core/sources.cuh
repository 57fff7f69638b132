// The operands of a product. Its depth is walked in steps of 128 bytes, or fewer if that is all of it, and a source
// turns a step into copies.
#pragma once

#include "kernels/cuda/device/geometry.cuh"
#include "kernels/cuda/device/hopper/tma.cuh"

namespace inferfuse {

constexpr int step_bytes = 128;

/// Both operands are matrices with the depth innermost; so are those of a 1x1 convolution. The flags say along which
/// batch axes each varies.
template <class Element, int LeftMap, int RightMap, int Depth, bool LeftInner, bool LeftOuter, bool RightInner,
          bool RightOuter>
struct MatrixSource {
  static constexpr int left_map = LeftMap;
  static constexpr int right_map = RightMap;
  static constexpr int step_elements = step_bytes / sizeof(Element);
  static constexpr int steps = ceil_div(Depth, step_elements);
  /// How much of a step can be other than zero.
  static constexpr int filled_bytes = smaller(Depth, step_elements) * sizeof(Element);

  template <bool Multicast>
  static __forceinline__ void load_left(const auto& arguments, void* tile, TilePlace at, int step, Barrier& barrier,
                                        uint16 blocks) {
    const Coordinates corner{step * step_elements, at.row, LeftInner ? at.inner_batch : 0,
                             LeftOuter ? at.outer_batch : 0};
    load_tile<Multicast>(tile, arguments.maps[LeftMap], corner, barrier, blocks);
  }

  static __forceinline__ Coordinates right_corner(TilePlace at, int step) {
    return {step * step_elements, at.column, RightInner ? at.inner_batch : 0, RightOuter ? at.outer_batch : 0};
  }
};

/// A convolution as an implicit product: a step is some channels of one tap, which an im2col map gathers.
template <class Element, int LeftMap, int RightMap, int Channels, class G>
struct ConvolutionSource {
  static constexpr int left_map = LeftMap;
  static constexpr int right_map = RightMap;
  static constexpr int step_elements = step_bytes / sizeof(Element);
  static constexpr int steps_per_tap = ceil_div(Channels, step_elements);
  static constexpr int steps = G::taps * steps_per_tap;
  static constexpr int filled_bytes = smaller(Channels, step_elements) * sizeof(Element);

  template <bool Multicast>
  static __forceinline__ void load_left(const auto& arguments, void* tile, TilePlace at, uint32 step, Barrier& barrier,
                                        uint16 blocks) {
    const Pixel corner = G::corner(at.row);
    const Pixel tap = G::under_tap({}, step / steps_per_tap);
    const Coordinates start{int(step % steps_per_tap) * step_elements, corner.x, corner.y, corner.image};
    load_tap<Multicast>(tile, arguments.maps[LeftMap], start, tap.x, tap.y, barrier, blocks);
  }

  static __forceinline__ Coordinates right_corner(TilePlace at, uint32 step) {
    return {int(step % steps_per_tap) * step_elements, at.column, int(step / steps_per_tap), 0};
  }
};

template <class Source>
concept MendsSums = Source::mends_sums;

/// Several products that add up, as one product whose depth runs through each in turn.
template <class... Parts>
struct Sources {
  static constexpr int steps = (Parts::steps + ...);
  static constexpr int filled_bytes = [] {
    int most = 0;
    ((most = larger(most, Parts::filled_bytes)), ...);
    return most;
  }();

  /// A warp's finished sums, which a source that stands alone may correct: see grouped_source.cuh.
  template <int Strips, int StripRows>
  static __forceinline__ decltype(auto) mend(const auto& arguments, const auto& sums, TilePlace at, int first_step,
                                             int step_count) {
    if constexpr ((MendsSums<Parts> && ...)) {
      return (Parts::template mend<Strips, StripRows>(arguments, sums, at, first_step, step_count), ...);
    } else {
      return sums;
    }
  }

  /// Calls `visit(part, step within it)`.
  static __forceinline__ void at_step(int step, const auto& visit) {
    const auto take = [&]<class Part>(Part part) {
      if (sizeof...(Parts) > 1 && step >= Part::steps) {
        step -= Part::steps;
        return false;
      }
      visit(part, step);
      return true;
    };
    (take(Parts{}) || ...);
  }

  static __forceinline__ void prefetch_maps(const auto& arguments) {
    ((prefetch_map(arguments.maps[Parts::left_map]), prefetch_map(arguments.maps[Parts::right_map])), ...);
  }
};

}  // namespace inferfuse
