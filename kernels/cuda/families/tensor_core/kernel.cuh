// Convolutions and matrix products on Hopper's tensor cores.
//
// A block stays on its multiprocessor and works through tiles of results. One thread, the producer, streams the
// operands through a ring in shared memory. A team of up to three warpgroups multiplies them and runs the epilogue.
// With two teams, they take tiles in turn, so that one's epilogue hides behind the other's products.
//
// The blocks of a cluster either take tiles side by side and load their common rows once (multicast), or take the
// same tile and a part of its depth each (split). The two products of a gated MLP each have half of a tile's columns.
#pragma once

#include "kernels/cuda/device/hopper/ring.cuh"
#include "kernels/cuda/device/hopper/sums.cuh"
#include "kernels/cuda/device/hopper/warp_epilogue.cuh"
#include "kernels/cuda/families/tensor_core/sources.cuh"
#include "kernels/cuda/families/tensor_core/split.cuh"

namespace inferfuse {

/// Which tiles, and which steps of their depth, fall to this block.
template <class P>
struct TileSchedule {
  static constexpr int cluster_blocks = P::multicast * P::split;
  /// The results across a tile.
  static constexpr int width = P::tile_columns / P::products;
  static constexpr uint32 across = ceil_div(P::columns, width* P::multicast);
  static constexpr int most_steps = ceil_div(P::Sources::steps, P::split);

  static __forceinline__ uint32 count() { return across * P::tiles_down * P::inner_batches * P::outer_batches; }
  static __forceinline__ int rank() { return blockIdx.x % cluster_blocks; }
  static __forceinline__ int rank_across() { return rank() % P::multicast; }
  static __forceinline__ int first_step() { return step_boundary(P::split > 1 ? rank() : 0); }
  static __forceinline__ int steps() { return P::split > 1 ? step_boundary(rank() + 1) - first_step() : most_steps; }
  static __forceinline__ int tiles() {
    if (count() % P::clusters == 0) return count() / P::clusters;
    return int(count() - blockIdx.x / cluster_blocks + P::clusters - 1) / P::clusters;
  }

  static __forceinline__ TilePlace place(const auto& arguments, int turn) {
    uint32 index = turn * P::clusters + blockIdx.x / cluster_blocks;
    if (count() > P::clusters && arguments.plain.backwards) index = count() - 1 - index;
    const uint32 batch = index / across / P::tiles_down;
    return {int(index / across % P::tiles_down) * P::tile_rows,
            int(index % across * P::multicast + rank_across()) * width, int(batch % P::inner_batches),
            int(batch / P::inner_batches)};
  }

 private:
  static constexpr int step_boundary(int part) { return part * P::Sources::steps / P::split; }
};

template <class P>
struct TensorCoreKernel {
  using Schedule = TileSchedule<P>;
  using Sources = typename P::Sources;

  static constexpr int team_warps = P::warpgroups * warpgroup_warps;
  static constexpr int consumer_warps = P::teams * team_warps;
  static constexpr int strips = P::tile_rows / (P::warpgroups * wgmma_rows);

  using Share = SplitShare<P::split, strips, Schedule::width>;
  using Finisher = WarpEpilogue<P, typename P::Epilogue, strips, Share::columns>;
  using LeftTile = SwizzledTile<P::tile_rows, P::step_bytes>;
  using Sums = If<P::three_products, ThreeProductSums<P::tile_columns>,
                  DirectSums<typename P::Element, P::tile_columns, strips>>;
  using RightTile = SwizzledTile<P::tile_columns, P::step_bytes>[Sums::terms];
  static constexpr bool has_zero_point = requires { typename P::ZeroPoint; };
  using Queue = Ring<P::stages, P::multicast>;
  static constexpr int right_maps = Sums::terms * P::products;
  /// A large tile's residual would hold up its operands in the copy engine. So each warp fetches its part at another
  /// step, and the last a few steps before it is needed.
  static constexpr int residual_steps = Schedule::most_steps - 4;
  static constexpr bool spreads_residual =
      P::split == 1 && residual_steps >= 2 && P::tile_rows * Schedule::width >= 64 * 128;

  struct Shared {
    LeftTile left[P::stages];
    /// Resident weights are loaded once and serve all of the block's tiles, which then have the same columns.
    RightTile right[P::resident ? Schedule::most_steps : P::stages];
    typename Finisher::Staging staging[consumer_warps];
    If<(P::split > 1), typename Share::Mailbox, List<>> mailboxes[team_warps / Share::warp_groups];
    Queue ring;
    Barrier weights_loaded;
    Barrier turn[P::teams];
    Barrier residual_loaded[consumer_warps];
    Barrier mail_delivered[team_warps];
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const int warp = warp_index();
    let_next_kernel_start(arguments);
    if (warp == 0) initialise_barriers(shared);
    if (warp == consumer_warps && elect_one()) {
      Sources::prefetch_maps(arguments);
      Finisher::prefetch_maps(arguments);
    }
    __syncthreads();
    if constexpr (Schedule::cluster_blocks > 1) sync_cluster();

    if (warp < consumer_warps) {
      consume(arguments, shared, warp);
    } else if (elect_one()) {
      produce(arguments, shared);
    }
    // Other blocks signal this one's ring until they have finished.
    if constexpr (P::multicast > 1) sync_cluster();
  }

  static __forceinline__ void initialise_barriers(Shared& shared) {
    const int lane = lane_index();
    shared.ring.initialise(team_warps);
    if (lane == 0) shared.weights_loaded.initialise(1);
    if (lane < P::teams) shared.turn[lane].initialise(team_warps);
    if (lane < consumer_warps) shared.residual_loaded[lane].initialise(1);
    if constexpr (P::split > 1) {
      if (lane < team_warps) shared.mail_delivered[lane].initialise(1);
      // The hardware has one lane initialise barriers for all.
      __syncwarp();
      if (lane < team_warps) shared.mail_delivered[lane].arrive_expecting(sizeof(typename Share::Mailbox));
    }
    publish_to_async_units();
  }

  /// Blocks that share the left tile each load a part of its rows for all.
  static __forceinline__ void load_left(const auto& arguments, Shared& shared, TilePlace place, int step, uint32 item) {
    const int first = Schedule::rank_across() * (P::tile_rows / P::multicast);
    place.row += first;
    Sources::at_step(Schedule::first_step() + step, [&]<class Source>(Source, int part_step) {
      Source::template load_left<(P::multicast > 1)>(arguments, shared.left[Queue::stage(item)].row(first), place,
                                                     part_step, shared.ring.arrival(item), (1 << P::multicast) - 1);
    });
  }

  static __forceinline__ void load_right(const auto& arguments, RightTile& tile, TilePlace place, int step,
                                         Barrier& arrival) {
    Sources::at_step(Schedule::first_step() + step, [&]<class Source>(Source, int part_step) {
      for (int i = 0; i < right_maps; ++i)
        load_tile(tile[i / P::products].row(i % P::products * Schedule::width), arguments.maps[Source::right_map + i],
                  Source::right_corner(place, part_step), arrival);
    });
  }

  /// Does what can be done for the weights before earlier kernels have finished. Returns how many items it has begun.
  static __forceinline__ int start_weights(const auto& arguments, Shared& shared) {
    const TilePlace place = Schedule::place(arguments, 0);
    if constexpr (P::resident) {
      shared.weights_loaded.arrive_expecting(Schedule::steps() * sizeof(RightTile));
      for (int step = 0; step < Schedule::steps(); ++step)
        load_right(arguments, shared.right[step], place, step, shared.weights_loaded);
      return 0;
    }
    const int begun = smaller(P::stages, Schedule::steps());
    for (int step = 0; step < begun; ++step) {
      shared.ring.reserve(step, sizeof(LeftTile) + sizeof(RightTile));
      load_right(arguments, shared.right[step], place, step, shared.ring.arrival(step));
    }
    // The blocks that will read the same weights share the job of bringing the rest into the cache.
    const int sharers = smaller(P::tiles_down, ceil_div(P::clusters, Schedule::across));
    for (int step = begun + blockIdx.x / Schedule::cluster_blocks / Schedule::across % sharers;
         step < Schedule::steps(); step += sharers) {
      Sources::at_step(Schedule::first_step() + step, [&]<class Source>(Source, int part_step) {
        for (int i = 0; i < right_maps; ++i)
          prefetch_tile(arguments.maps[Source::right_map + i], Source::right_corner(place, part_step));
      });
    }
    return begun;
  }

  static __forceinline__ void produce(const auto& arguments, Shared& shared) {
    const uint32 begun = P::constant_weights ? start_weights(arguments, shared) : 0;
    wait_for_earlier_kernels();
    uint32 item = 0;
    for (int turn = 0; turn < Schedule::tiles(); ++turn) {
      const TilePlace place = Schedule::place(arguments, turn);
#pragma unroll 1
      for (int step = 0; step < Schedule::steps(); ++step, ++item) {
        if (item >= begun) {
          shared.ring.reserve(item, sizeof(LeftTile) + (P::resident ? 0 : sizeof(RightTile)));
          if (!P::resident)
            load_right(arguments, shared.right[Queue::stage(item)], place, step, shared.ring.arrival(item));
        }
        load_left(arguments, shared, place, step, item);
      }
    }
  }

  static __forceinline__ void multiply_tile(Shared& shared, Sums& sums, int first_row, int turn,
                                            const auto& after_step) {
    const int team = turn % P::teams;
    uint32 item = turn * Schedule::steps();
    if (P::teams > 1 && turn > 0) shared.turn[team].wait((turn - 1) / P::teams);
#pragma unroll 1
    for (int step = 0; step < Schedule::steps(); ++step, ++item) {
      shared.ring.await(item);
      sums.template add<ceil_div(Sources::filled_bytes, wgmma_depth_bytes)>(
          shared.left[Queue::stage(item)], first_row, shared.right[P::resident ? step : Queue::stage(item)],
          step == 0 && !has_zero_point);
      if (step >= Sums::lag) shared.ring.release(item - Sums::lag);
      after_step(step);
    }
    if (P::teams > 1 && lane_index() == 0) shared.turn[(team + 1) % P::teams].arrive();
    sums.settle();
    if (Sums::lag > 0) shared.ring.release(item - 1);
  }

  static __forceinline__ void consume(const auto& arguments, Shared& shared, int warp) {
    const int team_warp = warp % team_warps;
    const int first_row = team_warp / warpgroup_warps * strips * wgmma_rows;
    const bool finishes = P::split == 1 || Share::is_owner(Schedule::rank(), team_warp);
    Finisher finisher(shared.staging[warp], shared.residual_loaded[warp]);

#pragma unroll 1
    for (int turn = warp / team_warps; turn < Schedule::tiles(); turn += P::teams) {
      TilePlace place = Schedule::place(arguments, turn);
      place.row += first_row + warp % warpgroup_warps * patch_size;
      const TilePlace summed = place;
      place.column += Share::first_column(Schedule::rank());
      Sums products;
      if constexpr (has_zero_point)
        P::ZeroPoint::template start<P>(arguments, MatrixPlace(summed), products.accumulators(),
                                        Schedule::first_step() == 0);
      if (finishes) finisher.template begin<spreads_residual>(arguments, place);
      if (P::resident && turn < P::teams) shared.weights_loaded.wait(0);
      multiply_tile(shared, products, first_row, turn, [&](int step) {
        if (spreads_residual && step == team_warp * residual_steps / team_warps) finisher.fetch_residual(arguments);
      });
      const auto& sums = Sources::template mend<strips, wgmma_rows>(arguments, products, summed, Schedule::first_step(),
                                                                    Schedule::steps());

      typename P::MomentWriter moments[strips];
      const auto add_moments = [&](int strip, int patch, const auto& results) {
        moments[strip].template add<P>(arguments, place.row + strip * wgmma_rows, place.column + patch * patch_size,
                                       patch, results);
      };
      if constexpr (P::split == 1) {
        finisher.finish(arguments, [&](int strip, int patch) { return sums.patch(strip, patch); }, add_moments);
      } else {
        auto& mailbox = shared.mailboxes[team_warp / Share::warp_groups];
        Share::post(sums, Schedule::rank(), team_warp, mailbox, shared.mail_delivered[team_warp]);
        if (!finishes) return;
        shared.mail_delivered[team_warp].wait(0);
        finisher.finish(
            arguments, [&](int strip, int patch) { return Share::total(mailbox, strip, patch); }, add_moments);
      }
    }
    finisher.drain();
  }
};

}  // namespace inferfuse
