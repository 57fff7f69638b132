#pragma once

#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/given.cuh"
#include "kernels/cuda/device/team.cuh"

namespace inferfuse {

/// The tuner runs kernels on arbitrary data. What is no span counts as all keys.
template <class P>
__forceinline__ bool is_span(int first, int end) {
  return first >= 0 && first < end && end <= P::keys;
}

/// The tiles of keys that a block takes: those that the mask's KeySpans let its queries see, its own part where the
/// keys are split, or else all.
template <class P, int Queries>
class VisibleTiles {
 public:
  /// The block has up to `rows` queries from `first_row` on, counted through all heads. Each warp works this out for
  /// itself.
  __forceinline__ VisibleTiles(const auto& arguments, uint32 block, int first_row, int rows) {
    if constexpr (P::splits_keys) {
      first_ = block % P::blocks_per_head * P::tiles_per_part;
      count_ = smaller(P::tiles_per_part, P::key_tiles - first_);
    } else if constexpr (P::has_spans) {
      int first = P::keys, end = 0, first_clear = 0, end_clear = P::keys;
#pragma unroll
      for (int turn = 0; turn < ceil_div(Queries, warp_size); ++turn) {
        const int row = first_row + smaller(turn * warp_size + lane_index(), smaller(rows, Queries) - 1);
        const auto part = [&](int column) { return P::Spans::template load<1>(arguments, row, column)[0]; };
        const int own_first = part(0), own_end = part(1), is_zero = part(2);
        const bool is_valid = is_span<P>(own_first, own_end);
        first = smaller(first, is_valid ? own_first : 0);
        end = larger(end, is_valid ? own_end : int(P::keys));
        first_clear = larger(first_clear, own_first);
        end_clear = smaller(end_clear, is_valid && is_zero != 0 ? own_end : 0);
      }
      first_ = across_warp(first, smaller) / P::tile_keys;
      count_ = ceil_div(across_warp(end, larger), P::tile_keys) - first_;
      first_clear_key_ = across_warp(first_clear, larger);
      end_clear_key_ = across_warp(end_clear, smaller);
    }
  }

  __forceinline__ int count() const { return takes_all ? int(P::key_tiles) : count_; }
  /// The number among all tiles of the `index`th.
  __forceinline__ int operator[](int index) const { return takes_all ? index : first_ + index; }

  /// Whether the mask is 0 in the whole tile, and need not be loaded.
  __forceinline__ bool is_clear(int tile) const {
    return P::has_spans && tile * P::tile_keys >= first_clear_key_ &&
           smaller((tile + 1) * P::tile_keys, P::keys) <= end_clear_key_;
  }

 private:
  static constexpr bool takes_all = !P::splits_keys && !P::has_spans;

  int first_, count_;
  int first_clear_key_, end_clear_key_;
};

/// Which of `count` shares starts at this position. They are numbered by their heads, and within a head by their
/// queries or their parts of the keys.
template <class P>
__forceinline__ uint32 share_at(uint32 position, uint32 count, bool backwards) {
  if (!P::has_spans || P::splits_keys) return backwards ? count - 1 - position : position;
  // Under a causal mask the last queries take longest, so they start first, among as many heads as the cache holds.
  constexpr uint32 most_heads = 16;
  const uint32 first_head = position / P::blocks_per_head / most_heads * most_heads;
  const uint32 heads = smaller(count / P::blocks_per_head - first_head, most_heads);
  const uint32 index = position - first_head * P::blocks_per_head;
  return (first_head + index % heads + 1) * P::blocks_per_head - 1 - index / heads;
}

template <class P>
__forceinline__ int query_tile_of(uint32 block) {
  return P::splits_keys ? 0 : block % P::blocks_per_head;
}

}  // namespace inferfuse
