// Two products back to back, narrow to wide to narrow: a transformer's MLP, or the end of one residual block and the
// start of the next. The wide tensor in the middle is never read from memory, and is written only if others need it.
//
// A block keeps some rows of the input in shared memory, and a warpgroup takes 64 of them. For one chunk of the hidden
// columns after another, it multiplies, runs the first epilogue, and feeds the results from its registers into the
// second product. One thread streams the weights through two rings; if all chunks fit, they are loaded only once.
//
// Quantised products are not chained: their epilogues are bound by instructions, and need more warps than fit here.
#pragma once

#include "kernels/cuda/device/hopper/ring.cuh"
#include "kernels/cuda/device/hopper/warp_epilogue.cuh"
#include "kernels/cuda/families/tensor_core/sources.cuh"

namespace inferfuse {

template <class P>
struct ChainKernel {
  using Element = typename P::Element;
  using Sources = typename P::Sources;
  static constexpr int consumer_warps = P::warpgroups * warpgroup_warps;
  static constexpr int tile_rows = P::warpgroups * wgmma_rows;

  static constexpr int chunks = P::hidden / P::chunk;
  static constexpr int chunk_patches = P::chunk / patch_size;
  static constexpr int step_slices = step_bytes / wgmma_depth_bytes;
  static constexpr int second_weights_map = 0;
  static constexpr bool resident = P::stages == chunks;

  struct HiddenShape {
    static constexpr auto rows = P::rows;
    static constexpr int columns = P::hidden, inner_batches = 1;
  };
  using HiddenFinisher = WarpEpilogue<HiddenShape, typename P::HiddenEpilogue, 1, P::chunk>;
  using Finisher = WarpEpilogue<P, typename P::Epilogue, 1, P::tile_columns>;
  using InputTiles = SwizzledTile<tile_rows>[Sources::steps];

  struct Shared {
    InputTiles input[P::input_stages];
    SwizzledTile<P::chunk> first_weights[P::stages][Sources::steps];
    SwizzledTile<P::tile_columns> second_weights[P::stages][chunk_patches / step_slices];
    typename Finisher::Staging staging[consumer_warps];
    typename HiddenFinisher::Staging hidden_staging[consumer_warps];
    Ring<P::input_stages> input_ring;
    Ring<P::stages> first_ring, second_ring;
    Barrier residual_loaded[2][consumer_warps];
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  static __forceinline__ bool has_turn(int turn) { return turn * P::blocks + blockIdx.x < P::tiles; }

  static __forceinline__ int first_row(const auto& arguments, int turn) {
    const int tile = turn * P::blocks + blockIdx.x;
    return (arguments.plain.backwards ? P::tiles - 1 - tile : tile) * tile_rows;
  }

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const int warp = warp_index();
    let_next_kernel_start(arguments);
    if (warp == 0) {
      shared.input_ring.initialise(consumer_warps);
      shared.first_ring.initialise(consumer_warps);
      shared.second_ring.initialise(consumer_warps);
      if (lane_index() < 2 * consumer_warps) shared.residual_loaded[lane_index() % 2][lane_index() / 2].initialise(1);
      publish_to_async_units();
    }
    if (warp == consumer_warps && elect_one()) {
      Sources::prefetch_maps(arguments);
      HiddenFinisher::prefetch_maps(arguments);
      Finisher::prefetch_maps(arguments);
    }
    __syncthreads();
    if (warp < consumer_warps) {
      consume(arguments, shared, warp);
    } else if (elect_one()) {
      produce(arguments, shared);
    }
  }

  static __forceinline__ void load_weights(const auto& arguments, Shared& shared, uint32 item) {
    const int stage = item % P::stages;
    const TilePlace place{0, int(item % chunks) * P::chunk};
    shared.first_ring.reserve(item, sizeof shared.first_weights[0]);
#pragma unroll
    for (int step = 0; step < Sources::steps; ++step) {
      Sources::at_step(step, [&]<class Source>(Source, int part_step) {
        load_tile(&shared.first_weights[stage][step], arguments.maps[Source::right_map],
                  Source::right_corner(place, part_step), shared.first_ring.arrival(item));
      });
    }
    shared.second_ring.reserve(item, sizeof shared.second_weights[0]);
#pragma unroll
    for (int step = 0; step < chunk_patches / step_slices; ++step) {
      load_tile(&shared.second_weights[stage][step], arguments.maps[second_weights_map],
                {place.column + step * step_slices * patch_size, 0, 0, 0}, shared.second_ring.arrival(item));
    }
  }

  static __forceinline__ void produce(const auto& arguments, Shared& shared) {
    uint32 item = 0;
#pragma unroll 1
    while (item < P::stages) load_weights(arguments, shared, item++);
    wait_for_earlier_kernels();
#pragma unroll 1
    for (int turn = 0; has_turn(turn); ++turn) {
      shared.input_ring.reserve(turn, sizeof(InputTiles));
#pragma unroll
      for (int step = 0; step < Sources::steps; ++step) {
        Sources::at_step(step, [&]<class Source>(Source, int part_step) {
          Source::template load_left<false>(arguments, &shared.input[turn % P::input_stages][step],
                                            {first_row(arguments, turn)}, part_step, shared.input_ring.arrival(turn),
                                            0);
        });
      }
#pragma unroll 1
      while (!resident && item < (turn + 1) * chunks) load_weights(arguments, shared, item++);
    }
  }

  /// Replaces the warp's 16 rows of the input by their norm.
  static __forceinline__ void normalise(InputTiles& input, int warp) {
    const auto address = [&](int slice) {
      return patch_address(input[slice / step_slices], warp * patch_size, slice % step_slices * patch_size);
    };
    Patch<float> values[P::slices];
#pragma unroll
    for (int slice = 0; slice < P::slices; ++slice) values[slice] = convert<float>(read_patch<Element>(address(slice)));
    const auto row_means = [&](const auto& term) {
      Vector<float, 2> totals{};
#pragma unroll
      for (int i = 0; i < P::slices * 8; ++i) totals[row_in_patch(i)] += term(values[i / 8][i % 8], row_in_patch(i));
      constexpr float share = 1.0f / (P::slices * patch_size);
      return Vector<float, 2>{quad_sum(totals[0]) * share, quad_sum(totals[1]) * share};
    };
    const Vector<float, 2> mean = P::centre ? row_means([](float x, int) { return x; }) : Vector<float, 2>{};
    const Vector<float, 2> variance = row_means([&](float& x, int row) {
      x -= mean[row];
      return x * x;
    });
    const Vector<float, 2> scale{rsqrtf(variance[0] + P::epsilon), rsqrtf(variance[1] + P::epsilon)};
#pragma unroll
    for (int slice = 0; slice < P::slices; ++slice) {
#pragma unroll
      for (int i = 0; i < 8; ++i) values[slice][i] *= scale[row_in_patch(i)];
      write_patch(address(slice), convert<Element>(values[slice]));
    }
    publish_to_async_units();
    sync_warpgroup(warp / warpgroup_warps);
  }

  static __forceinline__ void start_first_product(Shared& shared, const InputTiles& input, int warp, uint32 item,
                                                  Accumulators<P::chunk>& sums) {
    shared.first_ring.await(item);
    begin_products();
#pragma unroll
    for (int slice = 0; slice < P::slices; ++slice) {
      const SharedMatrix left(input[slice / step_slices].row(warp / warpgroup_warps * wgmma_rows));
      const SharedMatrix right(&shared.first_weights[item % P::stages][slice / step_slices]);
      Wgmma<Element, P::chunk>::multiply(sums, left.slice(slice % step_slices), right.slice(slice % step_slices),
                                         slice > 0);
    }
    commit_products();
  }

  static __forceinline__ void start_second_product(Shared& shared, const Vector<uint32, 4> (&left)[chunk_patches],
                                                   uint32 item, bool accumulate, Accumulators<P::tile_columns>& sums) {
    shared.second_ring.await(item);
    begin_products();
#pragma unroll
    for (int slice = 0; slice < chunk_patches; ++slice) {
      const SharedMatrix right(&shared.second_weights[item % P::stages][slice / step_slices]);
      Wgmma<Element, P::tile_columns>::multiply(sums, left[slice], right.slice(slice % step_slices),
                                                accumulate || slice > 0);
    }
    commit_products();
  }

  static __forceinline__ void consume(const auto& arguments, Shared& shared, int warp) {
    HiddenFinisher hidden_finisher(shared.hidden_staging[warp], shared.residual_loaded[0][warp]);
    Finisher finisher(shared.staging[warp], shared.residual_loaded[1][warp]);
#pragma unroll 1
    for (int turn = 0; has_turn(turn); ++turn) {
      const int row = first_row(arguments, turn) + warp * patch_size;
      InputTiles& input = shared.input[turn % P::input_stages];
      hidden_finisher.begin(arguments, {row, 0});
      finisher.begin(arguments, {row, 0});
      shared.input_ring.await(turn);
      if constexpr (P::normalises) normalise(input, warp);

      Accumulators<P::tile_columns> sums;
      uint32 item = resident ? 0 : turn * chunks;
#pragma unroll 1
      for (int chunk = 0; chunk < chunks; ++chunk, ++item) {
        Accumulators<P::chunk> hidden;
        start_first_product(shared, input, warp, item, hidden);
        if (chunk > 0) hidden_finisher.begin(arguments, {row, chunk * P::chunk});
        wait_for_products();
        hidden.pin();
        if (!resident) shared.first_ring.release(item);
        if (!resident && chunk > 0) shared.second_ring.release(item - 1);
        if (chunk == chunks - 1) shared.input_ring.release(turn);

        Vector<uint32, 4> left[chunk_patches];
        hidden_finisher.template finish<Element>(
            arguments, [&](int /*strip*/, int patch) { return hidden.patches[patch]; },
            [&](int /*strip*/, int patch, const auto& results) {
              left[patch] = bit_cast<Vector<uint32, 4>>(convert<Element>(results));
            });
        start_second_product(shared, left, item, chunk > 0, sums);
      }
      wait_for_products();
      sums.pin();
      if (!resident) shared.second_ring.release(item - 1);
      finisher.finish(arguments, [&](int /*strip*/, int patch) { return sums.patches[patch]; });
    }
    hidden_finisher.drain();
    finisher.drain();
  }
};

}  // namespace inferfuse
