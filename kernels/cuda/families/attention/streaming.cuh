// Attention with much work. A block stays on its multiprocessor, and takes one share of a head's queries after another.
//
// One warp, the producer, claims the shares and streams their operands, so a share's first loads hide behind the last
// products of the one before. For heads of 64 the exponentials take as long as the products. So the warpgroups take
// turns on the tensor cores, as in FlashAttention-3, and each works out its weights while the others multiply.
#pragma once

#include "kernels/cuda/device/hopper/ring.cuh"
#include "kernels/cuda/families/attention/products.cuh"
#include "kernels/cuda/families/attention/row_spans.cuh"

namespace inferfuse {

template <class P>
struct StreamingAttentionKernel {
  static constexpr int warpgroups = P::threads / warpgroup_threads - 1;
  static constexpr int warps = warpgroups * warpgroup_warps;
  using Head = HeadProducts<P, warps>;
  using Finisher = typename Head::Finisher;

  /// A share without tiles says that none is left.
  struct Share {
    TilePlace head;
    int first_tile;
    int tiles;
  };

  struct Shared {
    typename Head::Queries queries[2];
    typename Head::Keys keys[P::stages];
    typename Head::Values values[P::stages];
    typename Finisher::Staging staging[warps];
    Share shares[2];
    Ring<2> share_ring;
    Ring<P::stages> key_ring;
    Ring<P::stages> value_ring;
    Barrier turn[warpgroups];
    Barrier residual_loaded[warps];
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const int warp = warp_index();
    let_next_kernel_start(arguments);
    if (warp == 0) {
      shared.share_ring.initialise(warps);
      shared.key_ring.initialise(warps);
      shared.value_ring.initialise(warps);
      if (lane_index() < warpgroups) shared.turn[lane_index()].initialise(warpgroup_warps);
      if (lane_index() < warps) shared.residual_loaded[lane_index()].initialise(1);
      if (lane_index() <= Head::value_map) prefetch_map(arguments.maps[lane_index()]);
      if (lane_index() == 0) Finisher::prefetch_maps(arguments);
      publish_to_async_units();
    }
    __syncthreads();
    if (warp >= warps) {
      give_up_registers<P::producer_registers>();
      if (warp == warps) produce(arguments, shared);
    } else {
      take_registers<P::consumer_registers>();
      Consumer{shared, warp}.run(arguments);
    }
  }

  static __forceinline__ void announce(Shared& shared, uint32 number, const Share& share, int bytes) {
    shared.share_ring.await_room(number);
    shared.shares[number % 2] = share;
    shared.share_ring.arrival(number).arrive_expecting(bytes);
  }

  static __forceinline__ void load_share(const auto& arguments, Shared& shared, uint32 number, const Share& share,
                                         uint32 item) {
    announce(shared, number, share, sizeof shared.queries[0]);
    Head::template load<Head::query_map>(arguments, shared.queries[number % 2], share.head, share.head.row,
                                         shared.share_ring.arrival(number));
#pragma unroll 1
    for (int tile = share.first_tile; tile < share.first_tile + share.tiles; ++tile, ++item) {
      shared.key_ring.reserve(item, sizeof shared.keys[0]);
      Head::template load<Head::key_map>(arguments, shared.keys[item % P::stages], share.head, tile * P::tile_keys,
                                         shared.key_ring.arrival(item));
      shared.value_ring.reserve(item, sizeof shared.values[0]);
      Head::template load<Head::value_map>(arguments, shared.values[item % P::stages], share.head, tile * P::tile_keys,
                                           shared.value_ring.arrival(item));
    }
  }

  /// Under a mask the shares differ in length, so each goes to whichever block is ready first.
  static __forceinline__ uint32 next_position(const auto& arguments, uint32 position) {
    if (!P::has_spans) return position + P::blocks;
    // Each share ends with one claim, so the count goes back to zero with the last.
    if (lane_index() == 0) position = atomicInc(reinterpret_cast<uint32*>(arguments.plain.counters), P::shares - 1);
    return P::blocks + __shfl_sync(whole_warp, position, 0);
  }

  static __forceinline__ void produce(const auto& arguments, Shared& shared) {
    wait_for_earlier_kernels();
    uint32 number = 0, item = 0;
#pragma unroll 1
    for (uint32 position = blockIdx.x; position < P::shares; position = next_position(arguments, position), ++number) {
      const uint32 index = share_at<P>(position, P::shares, arguments.plain.backwards);
      const TilePlace head = Head::template place_of<Head::tile_queries>(index);
      const VisibleTiles<P, Head::tile_queries> tiles(arguments, index, Head::score_row(head), P::rows - head.row);
      if (elect_one()) load_share(arguments, shared, number, {head, tiles[0], tiles.count()}, item);
      __syncwarp();
      item += tiles.count();
    }
    if (elect_one()) announce(shared, number, {}, 0);
  }

  struct Consumer {
    Shared& shared;
    int warp;
    /// How many tiles and turns this warp has had.
    uint32 item = 0;
    uint32 turns = 0;

    /// Starts two products when it is this warpgroup's turn, and waits for them. The next turn begins with the second,
    /// so that the tensor cores do not idle while it is handed over.
    __forceinline__ void multiply(const auto& start_first, const auto& start_second) {
      const int warpgroup = warp / warpgroup_warps;
      shared.turn[warpgroup].wait(turns++ - (warpgroup == 0 ? 1 : 0));
      begin_products();
      start_first();
      if (lane_index() == 0) shared.turn[(warpgroup + 1) % warpgroups].arrive();
      start_second();
      commit_products();
      wait_for_products();
    }

    __forceinline__ void attend(const auto& arguments, Finisher& finisher, uint32 number, const Share& share) {
      TilePlace place = share.head;
      place.row += warp * patch_size;
      finisher.begin(arguments, place);
      const RowSpans<P> spans(arguments, Head::score_row(place), P::rows - place.row);
      OnlineSoftmax softmax;
      typename Head::Scores scores;
      typename Head::Weights weights;
      typename Head::Sums sums{};
      const auto start_scores = [&] {
        Head::start_scores(shared.queries[number % 2], warp, shared.keys[item % P::stages], scores);
      };
      const auto start_sums = [&] { Head::start_sums(weights, shared.values[(item - 1) % P::stages], sums); };
      const auto take_scores = [&](int turn) {
        scores.pin();
        shared.key_ring.release(item++);
        return spans.prepare(arguments, share.first_tile + turn, scores.patches);
      };

      shared.key_ring.await(item);
      multiply([] {}, start_scores);
      Head::weigh(softmax, scores.patches, take_scores(0), true, weights, sums);
#pragma unroll 1
      for (int turn = 1; turn < (P::has_spans ? share.tiles : int(P::key_tiles)); ++turn) {
        shared.value_ring.await(item - 1);
        shared.key_ring.await(item);
        Head::pin(sums);
        multiply(start_sums, start_scores);
        Head::pin(sums);
        shared.value_ring.release(item - 1);
        const float scale = take_scores(turn);
        if (!softmax.absorb_with_old_peak<typename P::Element>(scores.patches, scale, weights))
          Head::weigh(softmax, scores.patches, scale, false, weights, sums);
      }
      shared.share_ring.release(number);
      shared.value_ring.await(item - 1);
      Head::pin(sums);
      multiply([] {}, start_sums);
      Head::pin(sums);
      shared.value_ring.release(item - 1);
      Head::finish(arguments, finisher, softmax, sums);
    }

    __forceinline__ void run(const auto& arguments) {
      Finisher finisher(shared.staging[warp], shared.residual_loaded[warp]);
#pragma unroll 1
      for (uint32 number = 0;; ++number) {
        shared.share_ring.await(number);
        const Share share = shared.shares[number % 2];
        if (share.tiles == 0) break;
        attend(arguments, finisher, number, share);
      }
      finisher.drain();
    }
  };
};

}  // namespace inferfuse
