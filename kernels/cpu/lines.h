#pragma once

#include <algorithm>

#include "kernels/cpu/request.h"

namespace inferfuse::cpu {

/// A tensor without gaps as [outer, extent, inner], for work along one axis in whatever order its axes are nested.
struct Lines {
  /// A task takes so many adjacent lines.
  static constexpr std::int64_t width = 512;

  Axes order;
  std::int64_t outer = 1;
  std::int64_t extent;
  std::int64_t inner = 1;

  Lines(const Layout& layout, std::int64_t axis) : order(layout.order()), extent(layout.shape[axis]) {
    for (bool is_inner = false; const std::int64_t other : order) {
      if (other != axis) (is_inner ? inner : outer) *= layout.shape[other];
      is_inner |= other == axis;
    }
  }

  /// `count` adjacent lines from number `first` on, which start at element `offset`.
  struct Task {
    std::int64_t first;
    std::int64_t count;
    std::int64_t offset;
  };

  std::int64_t tasks() const { return outer * ceil_div(inner, width); }
  Task task(std::int64_t number) const {
    const std::int64_t across = ceil_div(inner, width);
    const std::int64_t start = number % across * width;
    return {number / across * inner + start, std::min(width, inner - start), number / across * extent * inner + start};
  }
  double elements() const { return static_cast<double>(outer * extent * inner); }
};

}  // namespace inferfuse::cpu
