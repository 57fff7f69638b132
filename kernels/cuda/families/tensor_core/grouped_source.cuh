#pragma once

#include "kernels/cuda/families/tensor_core/sources.cuh"

namespace inferfuse {

/// A convolution in narrow groups. A tile of Span filters sees only the Span channels of the same numbers, so a step is
/// one tap. The host has filled its weights out with zeros between the groups.
template <class Element, int LeftMap, int RightMap, int Span, class G>
struct GroupedSource : ConvolutionSource<Element, LeftMap, RightMap, Span, G> {
  template <bool Multicast>
  static __forceinline__ void load_left(const auto& arguments, void* tile, TilePlace at, uint32 step, Barrier& barrier,
                                        uint16 /*blocks*/) {
    static_assert(!Multicast);
    const Pixel corner = G::corner(at.row);
    const Pixel tap = G::under_tap({}, step);
    load_tap(tile, arguments.maps[LeftMap], {at.column, corner.x, corner.y, corner.image}, tap.x, tap.y, barrier);
  }
};

}  // namespace inferfuse
