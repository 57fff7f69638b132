#pragma once

#include "kernels/cuda/device/given.cuh"

namespace inferfuse {

/// A shape, whose sizes are constants or Given.
template <auto... Sizes>
struct Extents {
  static constexpr int rank = sizeof...(Sizes);

  /// In an unrolled loop it costs nothing.
  static __forceinline__ int at(int axis) {
    const int all[] = {int(Sizes)...};
    return all[axis];
  }
};

}  // namespace inferfuse
