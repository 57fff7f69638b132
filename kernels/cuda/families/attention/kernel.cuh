// softmax(f(Q K)) V in one kernel, for any number of keys. The scores never leave the registers.
//
// Each warpgroup has 64 queries of one head, and the block walks through the keys in tiles. The softmax is online: a
// row keeps its largest score so far and the total of its weights, and rescales its sums when the largest grows.
// If all keys fit in shared memory at once, the block may make several passes over them, each with further queries.
//
// A quantised weight can only be rounded once its row's total is known. Unless one tile holds all keys, the block
// first surveys them for that.
//
// These blocks are small and start quickly. streaming.cuh has the skeleton for much work.
#pragma once

#include "kernels/cuda/device/hopper/ring.cuh"
#include "kernels/cuda/families/attention/products.cuh"

namespace inferfuse {

template <class P>
struct AttentionKernel {
  static constexpr int warps = P::threads / warp_size;
  static constexpr int half_patches = ceil_div(P::tile_keys, 2 * patch_size);
  using Head = HeadProducts<P, warps>;
  using Finisher = typename Head::Finisher;
  using Tiles = VisibleTiles<P, Head::tile_queries>;

  struct Shared {
    typename Head::Queries queries;
    typename Head::Keys keys[P::stages];
    typename Head::Values values[P::stages];
    typename Finisher::Staging staging[warps];
    Ring<P::stages> ring;
    Barrier queries_loaded;
    Barrier residual_loaded[warps];
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  static __forceinline__ void load_queries(const auto& arguments, Shared& shared, TilePlace head, int pass) {
    shared.queries_loaded.arrive_expecting(sizeof shared.queries);
    Head::template load<Head::query_map>(arguments, shared.queries, head, head.row + pass * Head::tile_queries,
                                         shared.queries_loaded);
  }

  /// The first turns survey the visible tiles, if that is needed, and the others go through them for good.
  static __forceinline__ int surveys_of(const Tiles& tiles) {
    return P::quantises_weights && tiles.count() > 1 ? tiles.count() : 0;
  }
  static __forceinline__ int tile_at(const Tiles& tiles, int turn) {
    return tiles[P::quantises_weights && turn >= surveys_of(tiles) ? turn - surveys_of(tiles) : turn];
  }

  static __forceinline__ void load_keys(const auto& arguments, Shared& shared, TilePlace head, const Tiles& tiles,
                                        int turn) {
    Barrier& arrival = shared.ring.arrival(turn);
    const int first = tile_at(tiles, turn) * P::tile_keys;
    shared.ring.reserve(turn, sizeof shared.keys[0] + sizeof shared.values[0]);
    Head::template load<Head::key_map>(arguments, shared.keys[turn % P::stages], head, first, arrival);
    Head::template load<Head::value_map>(arguments, shared.values[turn % P::stages], head, first, arrival);
  }

  static __forceinline__ void attend(const auto& arguments, Shared& shared, Finisher& finisher, TilePlace head,
                                     uint32 block, int warp, int pass) {
    TilePlace place = head;
    place.row += pass * Head::tile_queries + warp * patch_size;
    finisher.begin(arguments, place);
    const Tiles tiles(arguments, block, Head::score_row(head), P::rows - head.row);
    const int surveys = surveys_of(tiles);
    const int turns = surveys + tiles.count();
    if (pass == 0 && warp == 0 && elect_one()) {
      load_queries(arguments, shared, head, 0);
      for (int turn = 0; turn < P::stages && turn < turns; ++turn) load_keys(arguments, shared, head, tiles, turn);
    }

    const int rows = known_multiple<P::rows, Head::tile_queries> ? patch_size : P::rows - place.row;
    OnlineSoftmax softmax;
    typename Head::Sums sums{};
#pragma unroll(P::unrolled_tiles)
    for (int turn = 0; turn < turns; ++turn) {
      const int tile = tile_at(tiles, turn);
      const bool is_survey = P::quantises_weights && turn < surveys;
      const ScoreTile<P> masks(arguments, {Head::score_row(place), rows, tile}, tiles.is_clear(tile));
      masks.prefetch(arguments);
      __syncwarp();
      if (turn == 0) shared.queries_loaded.wait(pass);
      shared.ring.await(turn);
      typename Head::Scores scores;
      begin_products();
      Head::start_scores(shared.queries, warp, shared.keys[turn % P::stages], scores);
      commit_products();
      wait_for_products();
      if (pass + 1 < P::passes && turn + 1 == turns) {
        __syncthreads();
        if (warp == 0 && elect_one()) load_queries(arguments, shared, head, pass + 1);
        __syncwarp();
      }
      scores.pin();
      typename Head::Weights weights;
      const auto weigh = [&](auto& patches) {
        const float scale = masks.prepare(arguments, patches);
        if constexpr (P::quantises_weights != 0) {
          if (is_survey || surveys == 0) {
            softmax.absorb<float>(patches, scale);
          } else {
            softmax.weigh(patches, scale);
          }
          if (!is_survey) quantise_weights<P>(softmax, patches);
          Head::round_weights(patches, weights);
        } else {
          Head::weigh(softmax, patches, scale, turn == 0, weights, sums);
        }
      };
      if (rows <= 0) {
        // A warp beyond the last query only has to take part in the products.
        Head::round_weights(scores.patches, weights);
      } else if (is_given<P::keys> && P::keys - tile * P::tile_keys <= half_patches * patch_size) {
        // Tiles cannot be even for every number of keys, so the last may be mostly empty.
        weigh(reinterpret_cast<Patch<float>(&)[half_patches]>(scores.patches));
      } else {
        weigh(scores.patches);
      }
      if (!is_survey) {
        Head::pin(sums);
        begin_products();
        Head::start_sums(weights, shared.values[turn % P::stages], sums);
        commit_products();
        wait_for_products();
        Head::pin(sums);
      }
      if (turn + P::stages < turns) {
        shared.ring.release(turn);
        __syncwarp();
        if (warp == 0 && elect_one()) load_keys(arguments, shared, head, tiles, turn + P::stages);
      }
    }
    Head::finish(arguments, finisher, softmax, sums);
  }

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const int warp = warp_index();
    const uint32 block = share_at<P>(blockIdx.x, P::blocks, arguments.plain.backwards);
    const TilePlace head = Head::template place_of<P::passes * Head::tile_queries>(block);

    let_next_kernel_start(arguments);
    if (warp == 0) {
      shared.ring.initialise(warps);
      if (lane_index() == 0) shared.queries_loaded.initialise(1);
      if (lane_index() < warps) shared.residual_loaded[lane_index()].initialise(1);
      if (lane_index() <= Head::value_map) prefetch_map(arguments.maps[lane_index()]);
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
