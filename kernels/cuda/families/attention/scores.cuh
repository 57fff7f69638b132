// The scale and the masks of attention's scores. A warp has 16 queries, and takes a tile of keys at a time.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/global_patch.cuh"
#include "kernels/cuda/device/team.cuh"

namespace inferfuse {

/// There are `rows` queries from `first_row` on, counted through all heads. The masks of any others count as 0, unless
/// they are the same for all.
struct ScorePlace {
  int first_row;
  int rows;
  int tile;
};

/// One tile of a mask. One that is the same for all queries, as padding is, takes half the loads and no test for each.
template <class P, class Mask>
class MaskTile {
  using Stored = typename Mask::Stored;

 public:
  /// Starts what can be loaded before the scores are there.
  __forceinline__ MaskTile(const auto& arguments, ScorePlace at) {
    if constexpr (is_held) {
#pragma unroll
      for (int i = 0; i < ceil_div(P::tile_keys, warp_size); ++i) {
        const int key = smaller(at.tile * P::tile_keys + i * warp_size + lane_index(), P::keys - 1);
        held_[i] = Mask::template load<1>(arguments, at.rows > 0 ? at.first_row : 0, key)[0];
      }
    }
  }

  /// Brings the rest of one row into the L1 cache. Often all rows are the same.
  __forceinline__ void prefetch(const auto& arguments, ScorePlace at) const {
    const int key = at.tile * P::tile_keys + lane_index() * P::tile_keys / warp_size;
    if (!is_held && at.rows > 0 && key < P::keys)
      asm volatile("prefetch.global.L1 [%0];" ::"l"(Mask::address(arguments, at.first_row, key)) : "memory");
  }

  __forceinline__ Patch<Wide<Stored>> patch(const auto& arguments, ScorePlace at, int index) const {
    const int first_key = at.tile * P::tile_keys + index * patch_size;
    Patch<Wide<Stored>> values{};
    if constexpr (is_held) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int lane = index % 2 * patch_size + lane_index() % 4 * 2 + i / 2 * 8 + i % 2;
        values[i / 2 * 4 + i % 2] = values[i / 2 * 4 + 2 + i % 2] = from_lane(held_[index / 2], lane);
      }
    } else if constexpr (P::masks_by_key) {
      constexpr int run = known_multiple<P::keys, 2> ? 2 : 1;
#pragma unroll
      for (int i = 0; i < 4; i += run) {
        const int key = smaller(first_key + lane_index() % 4 * 2 + i / 2 * 8 + i % 2, P::keys - run);
        const auto some = Mask::template load<run>(arguments, at.rows > 0 ? at.first_row : 0, key);
#pragma unroll
        for (int j = 0; j < run; ++j) values[i / 2 * 4 + i % 2 + j] = values[i / 2 * 4 + 2 + i % 2 + j] = some[j];
      }
    } else {
      values =
          convert<Wide<Stored>>(GlobalPatch<P::keys>{at.first_row, at.rows, first_key}.template load<Mask>(arguments));
    }
    return values;
  }

 private:
  /// Where the keys vary, each address would need a bound of its own. So the lanes share their loads.
  static constexpr bool is_held = P::masks_by_key && is_given<P::keys> && sizeof(Wide<Stored>) >= 4;

  Wide<Stored> held_[is_held ? ceil_div(P::tile_keys, warp_size) : 1];
};

template <class P, class Masks = typename P::ScoreEpilogue::Operands>
class ScoreTile;

template <class P, class... Masks>
class ScoreTile<P, List<Masks...>> : MaskTile<P, Masks>... {
 public:
  /// The masks of a tile that `is_clear` are known to be 0.
  __forceinline__ ScoreTile(const auto& arguments, ScorePlace at, bool is_clear)
      : MaskTile<P, Masks>(arguments, {at.first_row, is_clear ? 0 : at.rows, at.tile})...,
        at_{at.first_row, is_clear ? 0 : at.rows, at.tile},
        is_clear_(is_clear) {}

  __forceinline__ void prefetch(const auto& arguments) const { (MaskTile<P, Masks>::prefetch(arguments, at_), ...); }

  /// Applies the scale and the masks, and hides keys that do not exist. Returns a factor that is yet to be applied:
  /// where the formula is no more than that, the softmax can apply it for free.
  template <int Patches>
  __forceinline__ float prepare(const auto& arguments, Patch<float> (&scores)[Patches]) const {
    if (P::plain_scale != 0 && (sizeof...(Masks) == 0 || is_clear_)) {
      hide_missing_keys(scores);
      return P::plain_scale;
    }
#pragma unroll
    for (int patch = 0; patch < Patches; ++patch) {
      scores[patch] = P::ScoreEpilogue::apply(scores[patch], MaskTile<P, Masks>::patch(arguments, at_, patch)...);
      // A branch would hold up the next patch's loads.
      if (!is_given<P::keys> && (P::key_tiles - 1) * P::tile_keys + (patch + 1) * patch_size > P::keys)
        hide_missing_keys(patch, scores[patch]);
    }
    if constexpr (is_given<P::keys>) hide_missing_keys(scores);
    return 1;
  }

 private:
  __forceinline__ void hide_missing_keys(int patch, Patch<float>& scores) const {
    const int keys_left = P::keys - at_.tile * P::tile_keys - lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (patch * patch_size + i / 4 * 8 + i % 2 >= keys_left) scores[i] = -infinity();
    }
  }

  template <int Patches>
  __forceinline__ void hide_missing_keys(Patch<float> (&scores)[Patches]) const {
    if (known_multiple<P::keys, P::tile_keys> || (at_.tile + 1) * P::tile_keys <= P::keys) return;
#pragma unroll
    for (int patch = 0; patch < Patches; ++patch) hide_missing_keys(patch, scores[patch]);
  }

  ScorePlace at_;
  bool is_clear_;
};

}  // namespace inferfuse
