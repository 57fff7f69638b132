#pragma once

#include <mutex>
#include <vector>

#include "graph/ir/constant.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/request.h"

namespace inferfuse::cpu {

/// A convolution of one patch by plain sums, for data that Winograd's transforms would smear. Most models
/// never need it, so it packs its weights when it first does. It is thread-safe.
class DirectPatch {
 public:
  /// The convolution's constant weights are [filters, channels, taps...] with one or two axes of taps. A patch has
  /// `size` outputs along each.
  DirectPatch(const Request& request, int size);

  /// Must precede convolve(). Returns false if memory ran out, since a helper thread cannot throw.
  bool prepare() const;
  /// Computes the filters of `group`'s panels, and writes them as Routines::winograd_output does. `gathered` has room
  /// for a copy of the pixels.
  void convolve(const float* const* pixels, float* gathered, Panels::Part group, Tile line,
                std::int64_t line_stride) const;

 private:
  /// The pixels in a line under a patch.
  std::int64_t side() const { return outputs_.columns + taps_.columns - 1; }

  MemoryBudget budget_;
  Constant weights_;
  /// Of a patch's outputs, and of the window.
  Extent outputs_;
  Extent taps_;
  std::int64_t channels_;
  Panels panels_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<std::byte> packed_;
  /// Where each weight of a filter finds its input, among the gathered pixels.
  mutable std::vector<std::int32_t> depth_offsets_;
};

}  // namespace inferfuse::cpu
