// softmax(f(Q K)) V in one kernel, for any number of keys. The scores never leave the registers.
//
// Each warpgroup has 64 queries of one head, and the block walks through the keys in tiles. The softmax is online: a
// row keeps its largest score so far and the total of its weights, and rescales its sums when the largest grows.
// If all keys fit in shared memory at once, the block may make several passes over them, each with further queries.
//
// Over many tiles a warpgroup may overlap its work as FlashAttention-3 does: the tensor cores multiply the values of
// one tile during the softmax of the next.
#pragma once

#include "kernels/cuda/device/hopper/ring.cuh"
#include "kernels/cuda/device/hopper/warp_epilogue.cuh"
#include "kernels/cuda/families/attention/softmax.cuh"
#include "kernels/cuda/families/attention/tiles.cuh"

namespace inferfuse {

template <class P>
struct AttentionKernel {
  using Element = typename P::Element;
  static constexpr int warps = P::threads / warp_size;
  static constexpr int tile_queries = warps * patch_size;
  /// A head's width is cut into chunks of one swizzled row.
  static constexpr int chunk = 64;
  static constexpr int key_chunks = ceil_div(P::key_width, chunk);
  static constexpr int value_chunks = ceil_div(P::columns, chunk);
  static constexpr int query_map = 0, key_map = 1, value_map = 2;

  using Finisher = WarpEpilogue<P, typename P::Epilogue, 1, value_chunks * chunk>;
  using Masks = typename P::ScoreEpilogue::Operands;
  using Tiles = VisibleTiles<P, tile_queries>;
  using Scores = Accumulators<P::tile_keys>;
  using Weights = Vector<uint32, 4>[P::tile_keys / patch_size];
  using Sums = Accumulators<chunk>[value_chunks];

  struct Shared {
    SwizzledTile<tile_queries> queries[key_chunks];
    SwizzledTile<P::tile_keys> keys[P::stages][key_chunks];
    SwizzledTile<P::tile_keys> values[P::stages][value_chunks];
    typename Finisher::Staging staging[warps];
    Ring<P::stages> ring;
    Barrier queries_loaded;
    Barrier residual_loaded[warps];
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  /// Bits 2m and 2m + 1 of `varies` say whether map m has an inner and an outer batch axis.
  template <int Map, int Rows, int Chunks>
  static __forceinline__ void load(const auto& arguments, SwizzledTile<Rows> (&tiles)[Chunks], TilePlace head, int row,
                                   Barrier& arrival) {
    const int inner = P::varies >> 2 * Map & 1 ? head.inner_batch : 0;
    const int outer = P::varies >> 2 * Map & 2 ? head.outer_batch : 0;
#pragma unroll
    for (int i = 0; i < Chunks; ++i) load_tile(&tiles[i], arguments.maps[Map], {i * chunk, row, inner, outer}, arrival);
  }

  static __forceinline__ void load_queries(const auto& arguments, Shared& shared, TilePlace head, int pass) {
    shared.queries_loaded.arrive_expecting(sizeof shared.queries);
    load<query_map>(arguments, shared.queries, head, head.row + pass * tile_queries, shared.queries_loaded);
  }

  /// A turn counts the visible tiles.
  static __forceinline__ void load_keys(const auto& arguments, Shared& shared, TilePlace head, const Tiles& tiles,
                                        int turn) {
    Barrier& arrival = shared.ring.arrival(turn);
    shared.ring.reserve(turn, sizeof shared.keys[0] + sizeof shared.values[0]);
    load<key_map>(arguments, shared.keys[turn % P::stages], head, tiles[turn] * P::tile_keys, arrival);
    load<value_map>(arguments, shared.values[turn % P::stages], head, tiles[turn] * P::tile_keys, arrival);
  }

  static __forceinline__ void start_scores(const Shared& shared, int warp, int turn, Scores& scores) {
    begin_products();
#pragma unroll
    for (int slice = 0; slice < ceil_div(P::key_width, patch_size); ++slice) {
      const SharedMatrix queries(shared.queries[slice / 4].row(warp / warpgroup_warps * wgmma_rows));
      const SharedMatrix keys(&shared.keys[turn % P::stages][slice / 4]);
      Wgmma<Element, P::tile_keys>::multiply(scores, queries.slice(slice % 4), keys.slice(slice % 4), slice > 0);
    }
    commit_products();
  }

  static __forceinline__ int score_row(TilePlace place) {
    return (place.outer_batch * P::inner_batches + place.inner_batch) * P::rows + place.row;
  }

  static __forceinline__ void round_weights(const Scores& scores, Weights& weights) {
#pragma unroll
    for (int patch = 0; patch < P::tile_keys / patch_size; ++patch)
      weights[patch] = bit_cast<Vector<uint32, 4>>(convert<Element>(scores.patches[patch]));
  }

  static __forceinline__ void pin(Sums& sums) {
#pragma unroll
    for (auto& part : sums) part.pin();
  }

  static __forceinline__ void start_sums(const Shared& shared, int turn, const Weights& weights, Sums& sums) {
    begin_products();
#pragma unroll
    for (int patch = 0; patch < P::tile_keys / patch_size; ++patch) {
#pragma unroll
      for (int i = 0; i < value_chunks; ++i) {
        const SharedMatrix values(shared.values[turn % P::stages][i].row(patch * patch_size));
        Wgmma<Element, chunk>::template multiply<true>(sums[i], weights[patch], values.slice(0), true);
      }
    }
    commit_products();
  }

  static __forceinline__ void shrink_sums(Sums& sums, const Vector<float, 2>& factors) {
#pragma unroll
    for (auto& part : sums) scale_rows(part.patches, factors);
  }

  static __forceinline__ void attend(const auto& arguments, Shared& shared, Finisher& finisher, TilePlace head,
                                     uint32 block, int warp, int pass) {
    const TilePlace place{head.row + pass * tile_queries + warp * patch_size, 0, head.inner_batch, head.outer_batch};
    finisher.begin(arguments, place);
    const Tiles tiles(arguments, block, score_row(head), P::rows - head.row);
    if (pass == 0 && warp == 0 && elect_one()) {
      load_queries(arguments, shared, head, 0);
      for (int turn = 0; turn < P::stages && turn < tiles.count(); ++turn)
        load_keys(arguments, shared, head, tiles, turn);
    }

    OnlineSoftmax softmax;
    Weights weights;
    Sums sums{};
    const auto await = [&](int turn) {
      if (place.row < P::rows && !tiles.is_clear(tiles[turn]))
        prefetch_masks<P>(arguments, score_row(place), tiles[turn], Masks{});
      __syncwarp();
      if (turn == 0) shared.queries_loaded.wait(pass);
      shared.ring.await(turn);
    };
    // Returns the factors for the earlier sums. A warp beyond the last query only has to take part in the products.
    const auto absorb = [&](int turn, Scores& scores) {
      scores.pin();
      const int rows = known_multiple<P::rows, tile_queries> ? patch_size : P::rows - place.row;
      if (!P::overlaps && rows <= 0) return splat<2>(1.0f);
      const int tile = tiles[turn];
      const float scale =
          prepare_scores<P>(arguments, score_row(place), rows, tiles.is_clear(tile), tile, scores.patches, Masks{});
      return softmax.absorb<Element>(scores.patches, scale);
    };
    // Refilling waits for every warp. With a lag, they need not keep in step.
    const auto release = [&](int turn) {
      constexpr int lag = P::overlaps ? 1 : 0;
      if (turn + P::stages < tiles.count()) shared.ring.release(turn);
      __syncwarp();
      const int next = turn - lag + P::stages;
      if (turn >= lag && next < tiles.count() && warp == 0 && elect_one())
        load_keys(arguments, shared, head, tiles, next);
    };

    if constexpr (P::overlaps) {
      Scores scores;
      await(0);
      start_scores(shared, warp, 0, scores);
      wait_for_products();
      absorb(0, scores);
      round_weights(scores, weights);
      if (tiles.count() > 1) await(1);
#pragma unroll 1
      for (int turn = 1; turn < tiles.count(); ++turn) {
        pin(sums);
        start_scores(shared, warp, turn, scores);
        start_sums(shared, turn - 1, weights, sums);
        wait_for_products<1>();
        const Vector<float, 2> shrink = absorb(turn, scores);
        scores.pin();
        // Its loop also keeps the assembler from moving the next wait above the exponentials.
        if (turn + 1 < tiles.count()) await(turn + 1);
        wait_for_products();
        pin(sums);
        scores.pin();
        shrink_sums(sums, shrink);
        round_weights(scores, weights);
        release(turn - 1);
        __syncwarp();
      }
      pin(sums);
      start_sums(shared, tiles.count() - 1, weights, sums);
      wait_for_products();
      pin(sums);
    } else {
#pragma unroll(P::unrolled_tiles)
      for (int turn = 0; turn < tiles.count(); ++turn) {
        await(turn);
        Scores scores;
        start_scores(shared, warp, turn, scores);
        wait_for_products();
        if (pass + 1 < P::passes && turn + 1 == tiles.count()) {
          __syncthreads();
          if (warp == 0 && elect_one()) load_queries(arguments, shared, head, pass + 1);
          __syncwarp();
        }
        const Vector<float, 2> shrink = absorb(turn, scores);
        if (turn > 0) shrink_sums(sums, shrink);
        round_weights(scores, weights);
        pin(sums);
        start_sums(shared, turn, weights, sums);
        wait_for_products();
        pin(sums);
        if (turn + P::stages < tiles.count()) release(turn);
      }
    }

    const auto normalise = softmax.template normaliser<P::guarded>();
#pragma unroll
    for (auto& part : sums) normalise(part.patches);
    finisher.finish(arguments, [&](int /*strip*/, int patch) { return sums[patch / 4].patches[patch % 4]; });
  }

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const int warp = warp_index();
    const uint32 block = attention_block<P>(arguments.plain.backwards);
    const uint32 batch = block / P::blocks_per_head;
    const TilePlace head{query_tile_of<P>(block) * P::passes * tile_queries, 0, int(batch % P::inner_batches),
                         int(batch / P::inner_batches)};

    let_next_kernel_start();
    if (warp == 0) {
      shared.ring.initialise(warps);
      if (lane_index() == 0) shared.queries_loaded.initialise(1);
      if (lane_index() < warps) shared.residual_loaded[lane_index()].initialise(1);
      if (lane_index() <= value_map) prefetch_map(arguments.maps[lane_index()]);
      if (lane_index() == 0) Finisher::prefetch_maps(arguments);
      publish_to_async_units();
    }
    __syncthreads();
    Finisher finisher(shared.staging[warp], shared.residual_loaded[warp]);
#pragma unroll 1
    for (int pass = 0; pass < P::passes; ++pass) attend(arguments, shared, finisher, head, block, warp, pass);
    finisher.drain();
  }
};

}  // namespace inferfuse
