// softmax(f(Q K)) V in one kernel, on the tensor cores of any GPU from Turing on, in 16 bits, tf32 or float32.
//
// Each warp has 16 queries of one head. The block copies the next tile of keys and values while its warps work on the
// present one. The weights are the second product's left operand just as they lie in the registers.
#pragma once

#include "kernels/cuda/families/attention/tiles.cuh"
#include "kernels/cuda/families/mma/copy.cuh"
#include "kernels/cuda/families/mma/sums.cuh"
#include "kernels/cuda/families/mma_attention/parts.cuh"

namespace inferfuse {

/// Some queries, keys or values in shared memory, filled up with zeros to whole patches.
template <class Element, int Count, int Width>
struct alignas(piece_bytes) Lines {
  static constexpr int piece_elements = piece_bytes / sizeof(Element);
  static constexpr int pieces = round_up(Width, patch_size) / piece_elements;

  /// The extra piece staggers the lines over the banks.
  Element elements[Count][(pieces + 1) * piece_elements];

  /// Starts to copy them, from line `first` on, out of a head that has `length` lines.
  template <class Source, int Threads>
  __forceinline__ void fetch(const auto& arguments, int head, int length, int first) {
    const int start = Source::Rows::offset(head * length);
    const int stride = length > 1 ? Source::Rows::offset(1) : 0;
#pragma unroll
    for (int round = 0; round < ceil_div(Count * pieces, Threads); ++round) {
      const uint32 index = round * Threads + threadIdx.x;
      if (Count * pieces % Threads != 0 && index >= Count * pieces) break;
      const int line = index / pieces, column = index % pieces * piece_elements;
      const bool exists = first + line < length && column < Width;
      start_copy<piece_bytes>(reinterpret_cast<uint8*>(&elements[line][column]),
                              Source::start(arguments) + (exists ? start + (first + line) * stride + column : 0),
                              exists ? smaller(Width - column, piece_elements) * sizeof(Element) : 0);
    }
  }

  /// Sixteen lines as an operand whose depth runs along them.
  __forceinline__ Fragment along(int line, int slice) const {
    const int piece = 2 * slice + lane_index() / patch_size;
    return bit_cast<Fragment>(
        read_patch<float16>(shared_address(&elements[line + lane_index() % patch_size][piece * piece_elements])));
  }

  /// Sixteen columns as an operand whose depth runs down the lines. With floats, the depth is in the order in which
  /// a Patch has its columns: the even ones of eight, then the odd ones.
  __forceinline__ Fragment down(int column, int slice) const {
    const int lane = lane_index();
    Fragment operand;
    if constexpr (is_same<Element, float>) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        operand[i] = __float_as_uint(elements[slice * 8 + lane % 4 * 2 + i / 2][column + i % 2 * 8 + lane / 4]);
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(operand[0]), "=r"(operand[1]), "=r"(operand[2]), "=r"(operand[3])
                   : "r"(shared_address(&elements[slice * 16 + lane / 16 * 8 + lane % 8][column + lane / 8 % 2 * 8]))
                   : "memory");
    }
    return operand;
  }
};

template <class P>
struct MmaAttentionKernel {
  using Element = typename P::Queries::Stored;
  using PatchSums = If<P::three_products, ThreeProductPatch, DirectPatch<Element>>;

  static constexpr int tile_queries = P::threads / warp_size * patch_size;
  /// The depth of one product.
  static constexpr int slice_depth = 2 * piece_bytes / sizeof(Element);
  static constexpr int score_patches = P::tile_keys / patch_size;
  static constexpr int value_patches = ceil_div(P::columns, patch_size);

  struct Stage {
    Lines<Element, P::tile_keys, P::key_width> keys;
    Lines<Element, P::tile_keys, P::columns> values;

    __forceinline__ void fetch(const auto& arguments, int head, int tile) {
      keys.template fetch<typename P::Keys, P::threads>(arguments, head, P::keys, tile * P::tile_keys);
      values.template fetch<typename P::Values, P::threads>(arguments, head, P::keys, tile * P::tile_keys);
      commit_copies();
    }
  };
  struct Shared {
    Lines<Element, tile_queries, P::key_width> queries;
    Stage stages[2];
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  static __forceinline__ void multiply_keys(const Shared& shared, const Stage& stage, int first_query,
                                            Patch<float> (&scores)[score_patches]) {
    PatchSums sums[score_patches];
#pragma unroll
    for (int slice = 0; slice < ceil_div(P::key_width, slice_depth); ++slice) {
      const auto queries = PatchSums::left(shared.queries.along(first_query, slice));
#pragma unroll
      for (int patch = 0; patch < score_patches; ++patch)
        sums[patch].add(queries, PatchSums::right(stage.keys.along(patch * patch_size, slice)));
    }
#pragma unroll
    for (int patch = 0; patch < score_patches; ++patch) scores[patch] = sums[patch].total();
  }

  static __forceinline__ Fragment slice_of(const Patch<float> (&weights)[score_patches], int slice) {
    if constexpr (is_same<Element, float>) {
      const float* half = &weights[slice / 2][slice % 2 * 4];
      return bit_cast<Fragment>(Vector<float, 4>{half[0], half[2], half[1], half[3]});
    } else {
      return bit_cast<Fragment>(convert<Element>(weights[slice]));
    }
  }

  static __forceinline__ void multiply_values(const Stage& stage, const Patch<float> (&weights)[score_patches],
                                              const Vector<float, 2>& shrink, Patch<float> (&totals)[value_patches]) {
    constexpr int slices = P::tile_keys / slice_depth;
    decltype(PatchSums::left({})) left[slices];
#pragma unroll
    for (int slice = 0; slice < slices; ++slice) left[slice] = PatchSums::left(slice_of(weights, slice));
#pragma unroll
    for (int patch = 0; patch < value_patches; ++patch) {
      PatchSums sums;
#pragma unroll
      for (int slice = 0; slice < slices; ++slice)
        sums.add(left[slice], PatchSums::right(stage.values.down(patch * patch_size, slice)));
      const Patch<float> added = sums.total();
#pragma unroll
      for (int i = 0; i < 8; ++i) totals[patch][i] = fmaf(totals[patch][i], shrink[row_in_patch(i)], added[i]);
    }
  }

  template <class... Operands>
  static __forceinline__ void finish(const auto& arguments, const GlobalPatch<P::columns>& at, const Patch<float>& sums,
                                     List<Operands...>) {
    at.template store<typename P::Epilogue::Output>(
        arguments,
        P::Epilogue::apply(sums, convert<Wide<typename Operands::Stored>>(at.template load<Operands>(arguments))...));
  }

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const uint32 block = share_at<P>(blockIdx.x, P::blocks, arguments.backwards);
    const int head = block / P::blocks_per_head;
    const int block_row = query_tile_of<P>(block) * tile_queries;
    const int first_query = warp_index() * patch_size;
    const int first_row = head * P::rows + block_row + first_query;
    const int rows = known_multiple<P::rows, tile_queries> ? patch_size : P::rows - block_row - first_query;

    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    shared.queries.template fetch<typename P::Queries, P::threads>(arguments, head, P::rows, block_row);
    const VisibleTiles<P, tile_queries> tiles(arguments, block, head * P::rows + block_row, P::rows - block_row);
    const auto for_each_tile = [&](const auto& use_scores) {
      shared.stages[0].fetch(arguments, head, tiles[0]);
#pragma unroll 1
      for (int turn = 0; turn < tiles.count(); ++turn) {
        // After this barrier the tile has arrived, and no warp still reads the one before.
        wait_for_copies<0>();
        __syncthreads();
        if (turn + 1 < tiles.count()) shared.stages[(turn + 1) % 2].fetch(arguments, head, tiles[turn + 1]);
        if (rows <= 0) continue;
        const Stage& stage = shared.stages[turn % 2];
        const int tile = tiles[turn];
        Patch<float> scores[score_patches];
        multiply_keys(shared, stage, first_query, scores);
        use_scores(stage, scores,
                   ScoreTile<P>(arguments, {first_row, rows, tile}, tiles.is_clear(tile)).prepare(arguments, scores));
      }
    };

    OnlineSoftmax softmax;
    Patch<float> totals[value_patches]{};
    if constexpr (P::quantises_weights != 0) {
      // A weight can only be rounded once its row's total is known, which takes a first pass through the keys.
      for_each_tile([&](const Stage& /*stage*/, auto& scores, float scale) { softmax.absorb<float>(scores, scale); });
      __syncthreads();
      for_each_tile([&](const Stage& stage, auto& scores, float scale) {
        softmax.weigh(scores, scale);
        quantise_weights<P>(softmax, scores);
        multiply_values(stage, scores, splat<2>(1.0f), totals);
      });
    } else {
      for_each_tile([&](const Stage& stage, auto& scores, float scale) {
        const Vector<float, 2> shrink = softmax.absorb<Element>(scores, scale);
        multiply_values(stage, scores, shrink, totals);
      });
      if constexpr (P::splits_keys) {
        const auto patch_of_totals = [&](int patch) -> Patch<float>& { return totals[patch]; };
        if (rows <= 0 || !join_parts<P, value_patches>(arguments, block, softmax, patch_of_totals)) return;
      }
      softmax.template normaliser<P::guarded>()(totals);
    }
#pragma unroll
    for (int patch = 0; patch < value_patches; ++patch)
      finish(arguments, {first_row, rows, patch * patch_size}, totals[patch], typename P::Epilogue::Operands{});
  }
};

}  // namespace inferfuse
