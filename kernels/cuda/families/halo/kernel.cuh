// Convolutions and transposed convolutions that load each input pixel once for all its taps.
//
// A patch is the input under a tile with its halo, for one chunk of channels and one tap along the depth. The tensor
// cores read every tap straight from it: a swizzle follows from the address alone, so a tap only moves the start of a
// matrix by some pixels. With a stride along the width, the patch is dealt out to that many combs, so that neighbouring
// sites still find their pixels side by side.
//
// One thread streams patches through a ring, and another the weights, unless those stay resident. Two teams of
// warpgroups may take tiles in turn, so that one's epilogue hides behind the other's products.
#pragma once

#include "kernels/cuda/device/hopper/ring.cuh"
#include "kernels/cuda/device/hopper/warp_epilogue.cuh"
#include "kernels/cuda/families/halo/statistics.cuh"

namespace inferfuse {

template <class P>
struct HaloKernel {
  using Tile = HaloTile<P>;
  using Element = typename P::Element;
  using Z = typename P::Z;
  using Y = typename P::Y;
  using X = typename P::X;

  static constexpr int image_map = 0, weight_map = 1;
  static constexpr int team_warps = P::warpgroups * warpgroup_warps;
  static constexpr int consumer_warps = P::teams * team_warps;
  static constexpr int strips = P::tile_width * P::tile_height / (P::warpgroups * wgmma_rows);
  static constexpr int chunk_channels = P::chunk_bytes / sizeof(Element);
  static constexpr int slices = P::chunk_bytes / wgmma_depth_bytes;
  static constexpr int last_slices =
      ceil_div(P::channels * sizeof(Element), wgmma_depth_bytes) - (P::chunks - 1) * slices;
  static constexpr int comb_width = P::tile_width + (X::span - 1) / X::stride;
  static constexpr int patch_height = (P::tile_height - 1) * Y::stride + Y::span;
  static constexpr bool has_zero_point = requires { typename P::ZeroPoint; };
  static constexpr int most_plane_taps = Y::most_taps * X::most_taps;

  using Comb = SwizzledTile<patch_height * comb_width, P::chunk_bytes>;
  using TapWeights = SwizzledTile<P::tile_columns, P::chunk_bytes>;
  /// Each eight sites of a square strip lie a line below the last.
  using Pixels = SharedMatrix<P::chunk_bytes, P::strip_width == wgmma_rows ? 8 : Y::stride * comb_width>;
  using Weights = SharedMatrix<P::chunk_bytes>;
  using Sums = Accumulators<P::tile_columns, SumOf<Element>>[strips];
  using Finisher = WarpEpilogue<P, typename P::Epilogue, strips, P::tile_columns, HaloPlace<P>>;
  using PatchRing = Ring<P::patch_stages>;
  using WeightRing = Ring<P::resident ? 1 : P::weight_stages>;
  using Statistics = TileStatistics<P, consumer_warps>;

  union WarpRoom {
    typename Finisher::Staging staging;
    If<P::takes_statistics, typename Statistics::Totals, List<>> totals;
  };

  struct Shared {
    Comb patches[P::patch_stages][X::stride];
    /// Resident weights serve all of the block's tiles, which then have the same filters and phase.
    TapWeights weights[P::weight_stages];
    WarpRoom rooms[consumer_warps];
    PatchRing patch_ring;
    WeightRing weight_ring;
    Barrier turn[P::teams];
    Barrier residual_loaded[consumer_warps];
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  /// How many items have passed through each ring.
  struct Progress {
    uint32 patches = 0;
    uint32 weights = 0;
  };

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const int warp = warp_index();
    let_next_kernel_start(arguments);
    if (warp == 0) initialise_barriers(shared);
    if (warp == consumer_warps && elect_one()) {
      prefetch_map(arguments.maps[image_map]);
      prefetch_map(arguments.maps[weight_map]);
      Finisher::prefetch_maps(arguments);
    }
    __syncthreads();

    if (warp < consumer_warps) {
      consume(arguments, shared, warp);
    } else if (warp == consumer_warps) {
      if (elect_one()) load_patches(arguments, shared);
    } else if (elect_one()) {
      load_weights(arguments, shared);
    }
  }

  static __forceinline__ void initialise_barriers(Shared& shared) {
    shared.patch_ring.initialise(team_warps);
    shared.weight_ring.initialise(team_warps);
    if (lane_index() < P::teams) shared.turn[lane_index()].initialise(team_warps);
    if (lane_index() < consumer_warps) shared.residual_loaded[lane_index()].initialise(1);
    publish_to_async_units();
  }

  static __forceinline__ void load_patches(const auto& arguments, Shared& shared) {
    wait_for_earlier_kernels();
    uint32 item = 0;
#pragma unroll 1
    for (int turn = 0; turn < Tile::turns(); ++turn) {
      const Tile tile = Tile::at_turn(arguments, turn);
      const int first_channel = tile.column / P::group_columns * P::channels;
#pragma unroll 1
      for (uint32 patch = 0; patch < tile.patches(); ++patch, ++item) {
        const int z = Z::start(tile.z, tile.phase_z) + patch / P::chunks * Z::dilation;
        // The images' planes share one axis of the map, so padding has to be sought before the first of them.
        Coordinates corner{int(first_channel + patch % P::chunks * chunk_channels), X::start(tile.x, tile.phase_x),
                           Y::start(tile.y, tile.phase_y), uint32(z) < Z::input ? tile.image * Z::input + z : -1};
        shared.patch_ring.reserve(item, X::stride * sizeof(Comb::bytes));
        for (Comb& comb : shared.patches[PatchRing::stage(item)]) {
          load_tile(&comb, arguments.maps[image_map], corner, shared.patch_ring.arrival(item));
          // The next comb starts a pixel to the right.
          ++corner.y;
        }
      }
    }
  }

  static __forceinline__ void load_weights(const auto& arguments, Shared& shared) {
    uint32 item = 0;
#pragma unroll 1
    for (int turn = 0; turn < (P::resident ? 1 : Tile::turns()); ++turn) {
      const Tile tile = Tile::at_turn(arguments, turn);
      if (P::resident) shared.weight_ring.reserve(0, tile.patches() * tile.taps_in_plane() * sizeof(TapWeights));
#pragma unroll 1
      for (uint32 patch = 0; patch < tile.patches(); ++patch) {
        const int plane = Z::weight(patch / P::chunks, tile.phase_z);
#pragma unroll 1
        for (int y = 0; y < Y::taps(tile.phase_y); ++y) {
#pragma unroll 1
          for (int x = 0; x < X::taps(tile.phase_x); ++x, ++item) {
            const int tap = (plane * Y::size + Y::weight(y, tile.phase_y)) * X::size + X::weight(x, tile.phase_x);
            if (!P::resident) shared.weight_ring.reserve(item, sizeof(TapWeights));
            load_tile(&shared.weights[item % P::weight_stages], arguments.maps[weight_map],
                      {int(patch % P::chunks * chunk_channels), tile.column, tap, 0}, shared.weight_ring.arrival(item));
          }
        }
      }
    }
  }

  /// Starts one tap's products for each of the warpgroup's strips.
  template <int Slices>
  static __forceinline__ void multiply_tap(Sums& sums, Pixels patch, Weights right, int first_strip, uint32 tap_y,
                                           uint32 tap_x, bool is_first) {
    const uint32 across = tap_x * X::dilation;
    const Pixels left = patch.from_row(across % X::stride * (sizeof(Comb) / P::chunk_bytes) +
                                       tap_y * Y::dilation * comb_width + across / X::stride);
#pragma unroll
    for (int slice = 0; slice < Slices; ++slice) {
#pragma unroll
      for (int strip = 0; strip < strips; ++strip) {
        const int pixel =
            Tile::strip_y(first_strip + strip) * Y::stride * comb_width + Tile::strip_x(first_strip + strip);
        Wgmma<Element, P::tile_columns>::multiply(sums[strip], left.from_row(pixel).slice(slice), right.slice(slice),
                                                  has_zero_point || !is_first || slice > 0);
      }
    }
  }

  /// A group of products is only known to have read its operands once the next has started. So each call frees the
  /// buffers of the one before, unless it is a tile's first.
  template <int Slices>
  static __forceinline__ void multiply_patch(Shared& shared, Sums& sums, const Tile& tile, int first_strip,
                                             Progress& done, bool is_first_patch) {
    const Pixels patch(shared.patches[PatchRing::stage(done.patches)]);
    const Weights weights(shared.weights);
    shared.patch_ring.await(done.patches);
#pragma unroll 1
    for (int y = 0; y < Y::taps(tile.phase_y); ++y) {
      if (P::resident) begin_products();
#pragma unroll(P::resident ? smaller(X::most_taps, 4) : 1)
      for (int x = 0; x < X::taps(tile.phase_x); ++x, ++done.weights) {
        const bool starts_patch = x == 0 && y == 0;
        if constexpr (!P::resident) {
          shared.weight_ring.await(done.weights);
          begin_products();
        }
        const uint32 stage = P::resident ? done.weights : done.weights % P::weight_stages;
        multiply_tap<Slices>(sums, patch, weights.from_row(stage * P::tile_columns), first_strip, y, x,
                             is_first_patch && starts_patch);
        if constexpr (!P::resident) {
          commit_products();
          wait_for_products<1>();
          if (!(is_first_patch && starts_patch)) shared.weight_ring.release(done.weights - 1);
          if (!is_first_patch && starts_patch) shared.patch_ring.release(done.patches - 1);
        }
      }
      if constexpr (P::resident) {
        commit_products();
        wait_for_products<1>();
        if (!is_first_patch && y == 0) shared.patch_ring.release(done.patches - 1);
      }
    }
    ++done.patches;
  }

  static __forceinline__ void multiply_tile(Shared& shared, Sums& sums, const Tile& tile, int first_strip,
                                            Progress& done, int turn) {
    const int team = turn % P::teams;
    if (P::teams > 1 && turn > 0) shared.turn[team].wait((turn - 1) / P::teams);
    if (P::resident) done.weights = 0;
    constexpr int whole_chunks = last_slices == slices ? P::chunks : P::chunks - 1;
#pragma unroll 1
    for (int z = 0; z < Z::taps(tile.phase_z); ++z) {
#pragma unroll 1
      for (int chunk = 0; chunk < whole_chunks; ++chunk)
        multiply_patch<slices>(shared, sums, tile, first_strip, done, z == 0 && chunk == 0);
      if constexpr (whole_chunks < P::chunks)
        multiply_patch<last_slices>(shared, sums, tile, first_strip, done, z == 0 && whole_chunks == 0);
    }
    if (P::teams > 1 && lane_index() == 0) shared.turn[(team + 1) % P::teams].arrive();
    wait_for_products();
#pragma unroll
    for (auto& strip : sums) strip.pin();
    shared.patch_ring.release(done.patches - 1);
    if (!P::resident) shared.weight_ring.release(done.weights - 1);
  }

  static __forceinline__ void consume(const auto& arguments, Shared& shared, int warp) {
    const int first_strip = warp % team_warps / warpgroup_warps * strips;
    Finisher finisher(shared.rooms[warp].staging, shared.residual_loaded[warp]);
    Statistics statistics;
    Progress done;
#pragma unroll 1
    for (int turn = 0; turn < Tile::turns(); ++turn) {
      const Tile tile = Tile::at_turn(arguments, turn);
      if (turn % P::teams != warp / team_warps) {
        done.patches += tile.patches();
        done.weights += tile.patches() * tile.taps_in_plane();
        continue;
      }
      const HaloPlace<P> place{tile.column, tile, first_strip, warp % warpgroup_warps};
      Sums sums;
      if constexpr (has_zero_point) P::ZeroPoint::template start<P>(arguments, place, sums);
      finisher.begin(arguments, place);
      if (P::resident && turn < P::teams) shared.weight_ring.await(0);
      multiply_tile(shared, sums, tile, first_strip, done, turn);
      finisher.finish(
          arguments, [&](int strip, int patch) { return convert<float>(sums[strip].patches[patch]); },
          [&](int strip, int patch, const auto& results) {
            if constexpr (P::takes_statistics) statistics.template add<strips>(place, strip, patch, results);
          });
    }
    finisher.drain();
    if constexpr (P::takes_statistics)
      statistics.finish(arguments, warp, [&](int of) { return shared.rooms[of].totals; });
  }
};

}  // namespace inferfuse
