// Attention of up to 16 queries a head, as in generating a token. Its time is that of fetching the keys and values.
//
// The warps take tiles of keys in turn, straight from memory into the tensor cores' operands. A product's depth may
// come in any order, so each lane loads 16 adjacent bytes of a line. The warps' sums are joined in shared memory. Where
// the blocks of a head split its keys, the last to finish joins theirs likewise, always in the same order.
#pragma once

#include "kernels/cuda/device/workspace.cuh"
#include "kernels/cuda/families/attention/softmax.cuh"
#include "kernels/cuda/families/attention/tiles.cuh"
#include "kernels/cuda/families/mma/sums.cuh"

namespace inferfuse {

template <class P>
struct FewQueriesKernel {
  using Element = typename P::Queries::Stored;
  /// Eight elements of a line.
  using Piece = Vector<uint32, 4>;
  static constexpr int warps = P::threads / warp_size;
  static constexpr int patches = P::tile_keys / patch_size;
  /// A quad of lanes spans a slice of a key, and a warp's eight quads a chunk of a value.
  static constexpr int slices = ceil_div(P::key_width, 32);
  static constexpr int chunks = ceil_div(P::columns, 64);

  /// What some of the keys give to each query.
  struct Part {
    float peaks[P::rows];
    float totals[P::rows];
    float sums[P::rows][P::columns];
  };
  static_assert(warps * sizeof(Part) <= P::shared_bytes);

  /// The lines of one head.
  template <class Source, int Width>
  struct Lines {
    static constexpr auto stride = Source::Rows::inner_stride;
    const Element* start;
    int width = Width;
    int count;

    __forceinline__ Lines(const auto& arguments, int head, int length)
        : start(Source::start(arguments) + Source::Rows::offset(head * length)), count(length) {}

    /// Makes this the first line and column, so that later addresses differ from `start` only by constants.
    __forceinline__ void skip(int lines, int columns) {
      start += int64(lines) * stride + columns;
      count -= lines;
      width -= columns;
    }

    /// Zeros where there is none.
    __forceinline__ Piece load(int line, int column) const {
      uint4 piece{};
      if (line < count && (Width % 64 == 0 || column < width))
        piece = *reinterpret_cast<const uint4*>(start + (line * stride + column));
      return bit_cast<Piece>(piece);
    }

    __forceinline__ void prefetch(int line) const {
#pragma unroll
      for (int column = 0; column < Width; column += 64) {
        if (line < count) prefetch_line(start + (line * stride + column + width - Width));
      }
    }
  };

  /// A lane's share of 16 queries or keys.
  struct Across {
    Piece upper[slices], lower[slices];

    static __forceinline__ void skip_to_lane(auto& lines, int first) {
      lines.skip(first + lane_index() / 4, lane_index() % 4 * 8);
    }

    /// The line of a tile, counted from there, that the lane prefetches.
    static __forceinline__ int line_ahead() { return lane_index() % 4 * 8 % P::tile_keys; }

    __forceinline__ void load(const auto& lines, int first) {
#pragma unroll
      for (int slice = 0; slice < slices; ++slice) {
        upper[slice] = lines.load(first, 32 * slice);
        lower[slice] = lines.load(first + 8, 32 * slice);
      }
    }

    __forceinline__ Fragment operand(int step) const {
      const int slice = step / 2, word = step % 2 * 2;
      return {upper[slice][word], lower[slice][word], upper[slice][word + 1], lower[slice][word + 1]};
    }
  };

  /// A lane's share of 16 values: those of the four keys whose weights it holds.
  struct Down {
    Piece pieces[chunks][4];

    static __forceinline__ void skip_to_lane(auto& lines, int first) {
      lines.skip(first + lane_index() % 4 * 2, lane_index() / 4 * 8);
    }

    static __forceinline__ int line_ahead() { return (lane_index() / 8 * 8 + lane_index() / 4 % 2) % P::tile_keys; }

    __forceinline__ void load(const auto& lines, int first) {
#pragma unroll
      for (int i = 0; i < 4 * chunks; ++i) pieces[i / 4][i % 4] = lines.load(first + i % 2 + i / 2 % 2 * 8, i / 4 * 64);
    }

    __forceinline__ Fragment operand(int patch) const {
      Fragment pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Piece* two = &pieces[patch / 4][i / 2 * 2];
        pairs[i] = __byte_perm(two[0][patch % 4], two[1][patch % 4], i % 2 == 0 ? 0x5410 : 0x7632);
      }
      return pairs;
    }

    /// The column of the result that an element of a patch of sums then is.
    static __forceinline__ int column_of(int patch, int element) {
      return patch / 4 * 64 + (lane_index() % 4 * 2 + element % 2) * 8 + patch % 4 * 2 + element / 4;
    }
  };

  /// Constants in the rows that have no query let the compiler leave their work out.
  static __forceinline__ void drop_lower_rows(Patch<float> (&scores)[patches]) {
    for_each_in_rows(scores, [](float& score, int row) { score = row > 0 && P::rows <= 8 ? 0 : score; });
  }

  static __forceinline__ void leave(Part& part, const OnlineSoftmax::State& state,
                                    const Patch<float> (&sums)[4 * chunks]) {
#pragma unroll
    for (int half = 0; half < ceil_div(P::rows, 8); ++half) {
      const int row = lane_index() / 4 + 8 * half;
      const float total = quad_sum(state.total[half]);
      if (row >= P::rows) continue;
      if (lane_index() % 4 == 0) {
        part.peaks[row] = state.peak[half];
        part.totals[row] = total;
      }
#pragma unroll
      for (int i = 0; i < 4 * chunks * 8; ++i) {
        const int column = Down::column_of(i / 8, i % 8);
        if (row_in_patch(i) == half && column < P::columns) part.sums[row][column] = sums[i / 8][i % 8];
      }
    }
  }

  /// Calls `take(row, column, peak, total, sum)` for each result of the parts together.
  static __forceinline__ void join(const Part* parts, int count, const auto& take) {
    for (int i = threadIdx.x; i < P::rows * P::columns; i += P::threads) {
      const int row = i / P::columns, column = i % P::columns;
      float peak = -infinity(), total = 0, sum = 0;
#pragma unroll 8
      for (int part = 0; part < count; ++part) peak = fmaxf(peak, parts[part].peaks[row]);
#pragma unroll 8
      for (int part = 0; part < count; ++part) {
        const float factor = primitive::coarse::exp(parts[part].peaks[row] - (peak == -infinity() ? 0 : peak));
        total += factor * parts[part].totals[row];
        sum += factor * parts[part].sums[row][column];
      }
      take(row, column, peak, total, sum);
    }
  }

  static __forceinline__ void finish(const auto& arguments, const Part* of_warps, int head) {
    const auto store = [&](int row, int column, float /*peak*/, float total, float sum) {
      const float mean = !P::guarded || total > 0 ? sum * primitive::coarse::reciprocal(total) : 0;
      P::Epilogue::finish(arguments, head * P::rows + row, column, splat<1>(mean));
    };
    if constexpr (P::splits_keys) {
      if (P::blocks_per_head > 1) {
        Part* const of_blocks = workspace_of<Part, P>(arguments);
        join(of_warps, warps, [&](int row, int column, float peak, float total, float sum) {
          Part& own = of_blocks[blockIdx.x];
          own.sums[row][column] = sum;
          if (column > 0) return;
          own.peaks[row] = peak;
          own.totals[row] = total;
        });
        __threadfence();
        __syncthreads();
        // The count goes back to zero as it passes the last.
        const uint32 last = P::blocks_per_head - 1;
        __shared__ bool is_last;
        if (threadIdx.x == 0) is_last = atomicInc(reinterpret_cast<uint32*>(arguments.counters) + head, last) == last;
        __syncthreads();
        if (!is_last) return;
        __threadfence();
        join(of_blocks + head * P::blocks_per_head, P::blocks_per_head, store);
        return;
      }
    }
    join(of_warps, warps, store);
  }

  static __forceinline__ void run(const auto& arguments) {
    const int head = blockIdx.x / P::blocks_per_head;
    const int warp = warp_index();
    Lines<typename P::Keys, P::key_width> key_lines(arguments, head, P::keys);
    Lines<typename P::Values, P::columns> value_lines(arguments, head, P::keys);
    const VisibleTiles<P, patch_size> tiles(arguments, blockIdx.x, 0, P::rows);
    let_next_kernel_start(arguments);
    Across::skip_to_lane(key_lines, tiles[warp] * P::tile_keys);
    Down::skip_to_lane(value_lines, tiles[warp] * P::tile_keys);
    // The weights of a whole token have pushed a cache's lines out of the L2.
    key_lines.prefetch(Across::line_ahead());
    value_lines.prefetch(Down::line_ahead());

    Lines<typename P::Queries, P::key_width> query_lines(arguments, head, P::rows);
    Across::skip_to_lane(query_lines, 0);
    OnlineSoftmax softmax;
    Patch<float> sums[4 * chunks]{};
#pragma unroll 1
    for (int turn = warp; turn < tiles.count(); turn += warps) {
      const int tile = tiles[turn];
      // Waiting only here lets all that is the same in every turn be worked out first.
      wait_for_earlier_kernels();
      Across queries, keys[patches];
      Down values[patches];
      queries.load(query_lines, 0);
#pragma unroll
      for (int patch = 0; patch < patches; ++patch) keys[patch].load(key_lines, patch * patch_size);
      const ScoreTile<P> masks(arguments, {head * P::rows, P::rows, tile}, false);
      masks.prefetch(arguments);
#pragma unroll
      for (int patch = 0; patch < patches; ++patch) values[patch].load(value_lines, patch * patch_size);
      key_lines.skip(warps * P::tile_keys, 0);
      value_lines.skip(warps * P::tile_keys, 0);
      if (turn + warps < tiles.count()) {
        key_lines.prefetch(Across::line_ahead());
        value_lines.prefetch(Down::line_ahead());
      }

      Patch<float> scores[patches]{};
#pragma unroll
      for (int i = 0; i < 2 * slices * patches; ++i)
        multiply_add<Element>(scores[i % patches], queries.operand(i / patches),
                              keys[i % patches].operand(i / patches));
      const float scale = masks.prepare(arguments, scores);
      drop_lower_rows(scores);
      const Vector<float, 2> shrink = softmax.absorb<Element>(scores, scale);
      drop_lower_rows(scores);
      if (turn > warp) scale_rows(sums, {shrink[0], P::rows > 8 ? shrink[1] : 1});
#pragma unroll
      for (int patch = 0; patch < patches; ++patch) {
        const auto weights = bit_cast<Fragment>(convert<Element>(scores[patch]));
#pragma unroll
        for (int i = 0; i < 4 * chunks; ++i) multiply_add<Element>(sums[i], weights, values[patch].operand(i));
      }
    }

    wait_for_earlier_kernels();
    Part* const of_warps = &dynamic_shared<Part>();
    leave(of_warps[warp], softmax.state(), sums);
    __syncthreads();
    finish(arguments, of_warps, head);
  }
};

}  // namespace inferfuse
