// Attention's two products on Hopper. Each of a block's Warps has 16 queries of one head.
#pragma once

#include "kernels/cuda/device/hopper/warp_epilogue.cuh"
#include "kernels/cuda/families/attention/softmax.cuh"
#include "kernels/cuda/families/attention/tiles.cuh"

namespace inferfuse {

template <class P, int Warps>
struct HeadProducts {
  using Element = typename P::Element;
  static constexpr int tile_queries = Warps * patch_size;
  /// A head's width is cut into chunks of one swizzled row.
  static constexpr int chunk = 64;
  static constexpr int key_chunks = ceil_div(P::key_width, chunk);
  static constexpr int value_chunks = ceil_div(P::columns, chunk);
  static constexpr int query_map = 0, key_map = 1, value_map = 2;

  using Queries = SwizzledTile<tile_queries>[key_chunks];
  using Keys = SwizzledTile<P::tile_keys>[key_chunks];
  using Values = SwizzledTile<P::tile_keys>[value_chunks];
  using Scores = Accumulators<P::tile_keys>;
  using Weights = Vector<uint32, 4>[P::tile_keys / patch_size];
  using Sums = Accumulators<chunk>[value_chunks];
  using Finisher = WarpEpilogue<P, typename P::Epilogue, 1, value_chunks * chunk>;

  /// The first query of share number `index`, which has Count.
  template <int Count>
  static __forceinline__ TilePlace place_of(uint32 index) {
    const uint32 head = index / P::blocks_per_head;
    return {query_tile_of<P>(index) * Count, 0, int(head % P::inner_batches), int(head / P::inner_batches)};
  }

  /// Counted through all heads.
  static __forceinline__ int score_row(TilePlace place) {
    return (place.outer_batch * P::inner_batches + place.inner_batch) * P::rows + place.row;
  }

  /// Bits 2m and 2m + 1 of `varies` say whether map m has an inner and an outer batch axis.
  template <int Map, int Rows, int Chunks>
  static __forceinline__ void load(const auto& arguments, SwizzledTile<Rows> (&tiles)[Chunks], TilePlace head, int row,
                                   Barrier& arrival) {
    const int inner = P::varies >> 2 * Map & 1 ? head.inner_batch : 0;
    const int outer = P::varies >> 2 * Map & 2 ? head.outer_batch : 0;
#pragma unroll
    for (int i = 0; i < Chunks; ++i) load_tile(&tiles[i], arguments.maps[Map], {i * chunk, row, inner, outer}, arrival);
  }

  static __forceinline__ void start_scores(const Queries& queries, int warp, const Keys& keys, Scores& scores) {
#pragma unroll
    for (int slice = 0; slice < ceil_div(P::key_width, patch_size); ++slice) {
      const SharedMatrix left(queries[slice / 4].row(warp / warpgroup_warps * wgmma_rows));
      const SharedMatrix right(&keys[slice / 4]);
      Wgmma<Element, P::tile_keys>::multiply(scores, left.slice(slice % 4), right.slice(slice % 4), slice > 0);
    }
  }

  static __forceinline__ void start_sums(const Weights& weights, const Values& values, Sums& sums) {
#pragma unroll
    for (int i = 0; i < P::tile_keys / patch_size * value_chunks; ++i) {
      const int patch = i / value_chunks, part = i % value_chunks;
      const SharedMatrix right = SharedMatrix(&values[part]).from_row(patch * patch_size);
      Wgmma<Element, chunk>::template multiply<true>(sums[part], weights[patch], right.slice(0), true);
    }
  }

  /// Takes a tile's scores into the softmax, and shrinks the sums of any earlier tiles to match.
  template <int Patches>
  static __forceinline__ void weigh(OnlineSoftmax& softmax, Patch<float> (&scores)[Patches], float scale, bool is_first,
                                    Weights& weights, Sums& sums) {
    const Vector<float, 2> shrink = softmax.absorb<Element>(scores, scale);
#pragma unroll
    for (auto& part : sums) {
      if (!is_first) scale_rows(part.patches, shrink);
    }
    round_weights(scores, weights);
  }

  /// Keys beyond the scores get no weight.
  template <int Patches>
  static __forceinline__ void round_weights(const Patch<float> (&scores)[Patches], Weights& weights) {
#pragma unroll
    for (int patch = 0; patch < P::tile_keys / patch_size; ++patch)
      weights[patch] = patch < Patches ? bit_cast<Vector<uint32, 4>>(convert<Element>(scores[patch % Patches]))
                                       : Vector<uint32, 4>{};
  }

  static __forceinline__ void pin(Sums& sums) {
#pragma unroll
    for (auto& part : sums) part.pin();
  }

  static __forceinline__ void finish(const auto& arguments, Finisher& finisher, const OnlineSoftmax& softmax,
                                     Sums& sums) {
    const auto normalise = softmax.template normaliser<P::guarded>();
#pragma unroll
    for (auto& part : sums) {
      if (!P::quantises_weights) normalise(part.patches);
    }
    finisher.finish(arguments, [&](int /*strip*/, int patch) { return sums[patch / 4].patches[patch % 4]; });
  }
};

}  // namespace inferfuse
