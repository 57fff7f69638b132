#pragma once

#include <numeric>
#include <vector>

#include "kernels/cpu/scratch.h"

namespace inferfuse::cpu {

/// Each thread's matrices between Winograd's two transforms: for every plane, the transformed inputs and their products
/// with the weights. A patch is a row of each.
class WinogradPlanes {
 public:
  WinogradPlanes() = default;
  /// A row of inputs has up to `depth` floats and takes `row_size`. The products are `extent`.
  WinogradPlanes(Request& request, const Team& team, std::int64_t count, std::int64_t depth, std::int64_t row_size,
                 Extent extent)
      : width_(extent.columns),
        // The extra vector keeps the planes from falling into the same sets of the cache.
        input_plane_(extent.rows * row_size + max_lanes),
        product_plane_(extent.rows * width_ + max_lanes),
        inputs_(request, team, count * input_plane_),
        products_(request, team, count * product_plane_),
        depth_offsets_(depth) {
    std::iota(depth_offsets_.begin(), depth_offsets_.end(), 0);
    for (std::int64_t row = 0; row < extent.rows; ++row) row_offsets_.push_back(row * row_size);
  }

  std::int64_t rows() const { return std::ssize(row_offsets_); }
  std::int64_t width() const { return width_; }

  /// These two have a row for each plane of one patch.
  Tile inputs(Memory memory, const Share& share, std::int64_t patch) const {
    return {inputs_.of(memory, share) + row_offsets_[patch], input_plane_};
  }
  Source products(Memory memory, const Share& share, std::int64_t patch) const {
    return {products_.of(memory, share) + patch * width_, product_plane_};
  }

  /// The left side and the results of a plane's product, for its first `rows` patches.
  PanelProduct product(Memory memory, const Share& share, std::int64_t plane, std::int64_t rows,
                       std::int64_t depth) const {
    return {.extent = {rows},
            .left = inputs_.of(memory, share) + plane * input_plane_,
            .row_offsets = row_offsets_.data(),
            .depth_offsets = depth_offsets_.data(),
            .depth = depth,
            .finish = {{products_.of(memory, share) + plane * product_plane_, width_}}};
  }

 private:
  std::int64_t width_ = 0;
  std::int64_t input_plane_ = 0;
  std::int64_t product_plane_ = 0;
  Scratch inputs_;
  Scratch products_;
  std::vector<std::int32_t> depth_offsets_;
  std::vector<std::int64_t> row_offsets_;
};

}  // namespace inferfuse::cpu
