#pragma once

#include "kernels/cuda/families/attention/softmax.cuh"
#include "kernels/cuda/families/attention/tiles.cuh"

namespace inferfuse {

/// The KeySpans of the two queries that a thread shares with its quad. Where a mask only hides the keys outside them,
/// as a causal one does, comparing positions takes the place of loading it.
template <class P>
class RowSpans {
 public:
  /// The warp has `rows` queries from `first_row` on, counted through all heads. That may be none, or over 16.
  __forceinline__ RowSpans(const auto& arguments, int first_row, int rows) : first_row_(first_row), rows_(rows) {
    if constexpr (P::has_spans) {
      bool is_plain = true;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = first_row + smaller(lane_index() / 4 + 8 * i, rows - 1);
        const auto part = [&](int column) { return P::Spans::template load<1>(arguments, row, column)[0]; };
        first_[i] = part(0);
        end_[i] = part(1);
        is_plain &= (part(2) != 0) & is_span<P>(first_[i], end_[i]);
      }
      are_plain_ = !__any_sync(whole_warp, !is_plain);
    }
  }

  /// As ScoreTile::prepare().
  __forceinline__ float prepare(const auto& arguments, int tile,
                                Patch<float> (&scores)[P::tile_keys / patch_size]) const {
    const bool are_plain = P::has_spans && are_plain_;
    const float scale = ScoreTile<P>(arguments, {first_row_, rows_, tile}, are_plain).prepare(arguments, scores);
    const int start = tile * P::tile_keys;
    if (are_plain && __any_sync(whole_warp, larger(first_[0], first_[1]) > start ||
                                                smaller(end_[0], end_[1]) < start + P::tile_keys)) {
#pragma unroll
      for (int i = 0; i < P::tile_keys / 2; ++i) {
        const int key = start + lane_index() % 4 * 2 + i / 4 * 8 + i % 2, row = row_in_patch(i);
        if (uint32(key - first_[row]) >= uint32(end_[row] - first_[row])) scores[i / 8][i % 8] = -infinity();
      }
    }
    return scale;
  }

 private:
  int first_row_, rows_;
  int first_[2], end_[2];
  bool are_plain_;
};

}  // namespace inferfuse
