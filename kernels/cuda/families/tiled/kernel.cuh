// Any convolution or matrix product, in true float32 on the ordinary arithmetic units of any GPU.
//
// A block multiplies [tile_rows x depth] by [depth x tile_columns], `step` of the depth at a time, through shared
// memory. The next step's elements are on their way into registers while this one's are multiplied.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/geometry.cuh"

namespace inferfuse {

/// The left matrix of a convolution: a row per output pixel, and the depth runs over taps and then channels.
/// The batch is the group.
template <class Input, class G, int GroupChannels>
struct ConvolutionRows {
  using Stored = typename Input::Stored;
  Pixel corner;
  int first_channel;

  ConvolutionRows() = default;
  __forceinline__ ConvolutionRows(int group, int row) : corner(G::corner(row)), first_channel(group * GroupChannels) {}

  template <int N>
  __forceinline__ Vector<Stored, N> load(const auto& arguments, uint32 depth) const {
    const Pixel pixel = G::under_tap(corner, depth / GroupChannels);
    if (!G::inside(pixel)) return {};
    return Input::template load_stored<N>(arguments, G::input_row(pixel), first_channel + depth % GroupChannels);
  }
};

template <class Input, auto RowsPerBatch>
struct MatrixRows {
  using Stored = typename Input::Stored;
  int input_row;

  MatrixRows() = default;
  __forceinline__ MatrixRows(int batch, int row) : input_row(batch * RowsPerBatch + row) {}

  template <int N>
  __forceinline__ Vector<Stored, N> load(const auto& arguments, uint32 depth) const {
    return Input::template load_stored<N>(arguments, input_row, depth);
  }
};

template <class P>
struct TiledKernel {
  using Left = typename P::Left;
  using Right = typename P::Right;

  // A thread's results are quads of 4 x 4, spread over the tile so that reads of shared memory do not conflict.
  static constexpr int quad = 4;
  static constexpr int threads_down = P::tile_rows / (quad * P::quads_down);
  static constexpr int threads_across = P::tile_columns / (quad * P::quads_across);
  /// A thin tile is shared by several slices of threads, each of which takes a part of every step.
  static constexpr int slice_threads = threads_down * threads_across;
  static constexpr int slices = P::threads / slice_threads;
  static constexpr int left_vectors = P::step / P::left_vector;
  static constexpr int right_vectors = P::tile_columns / P::right_vector;
  static constexpr int left_loads = ceil_div(P::tile_rows * left_vectors, P::threads);
  static constexpr int right_loads = ceil_div(P::step * right_vectors, P::threads);

  using Quad = Vector<float, quad>;
  using Sums = Quad[P::quads_down * quad][P::quads_across];

  struct Tiles {
    Quad left[P::step][P::tile_rows / quad + 1];
    Quad right[P::step][P::tile_columns / quad];
  };

  union Shared {
    Tiles tiles[2];
    Quad partial_sums[P::quads_down * quad * P::quads_across][larger(P::threads - slice_threads, 1)];
  };

  /// Carries one step's elements from global to shared memory.
  struct Courier {
    int batch, first_row, first_column;
    Left rows[left_loads];
    Vector<typename Left::Stored, P::left_vector> left[left_loads];
    Vector<typename Right::Stored, P::right_vector> right[right_loads];

    __forceinline__ Courier(int batch_index, int row, int column)
        : batch(batch_index), first_row(row), first_column(column) {
      for_each_left(
          [&](int i, int tile_row, int) { rows[i] = Left(batch, smaller(first_row + tile_row, P::rows - 1)); });
    }

    __forceinline__ void fetch(const auto& arguments, int first_depth) {
      const auto exists = [&](int depth) {
        return known_multiple<P::depth, P::step> || first_depth + depth < P::depth;
      };
      for_each_left([&](int i, int, int depth) {
        left[i] = {};
        if (exists(depth)) left[i] = rows[i].template load<P::left_vector>(arguments, first_depth + depth);
      });
      for_each_right([&](int i, int depth, int column) {
        right[i] = {};
        if (exists(depth) && first_column + column < P::columns) {
          right[i] = Right::template load_stored<P::right_vector>(arguments, batch * P::depth + first_depth + depth,
                                                                  first_column + column);
        }
      });
    }

    __forceinline__ void deliver(Tiles& tiles) const {
      for_each_left([&](int i, int row, int depth) {
#pragma unroll
        for (int k = 0; k < P::left_vector; ++k)
          tiles.left[depth + k][row / quad][row % quad] = convert<float>(left[i][k]);
      });
      for_each_right([&](int i, int depth, int column) {
        reinterpret_cast<Vector<float, P::right_vector>&>(tiles.right[depth][column / quad][column % quad]) =
            convert<float>(right[i]);
      });
    }

    static __forceinline__ void for_each_left(const auto& visit) {
      deal<left_loads, P::tile_rows, left_vectors, P::left_vector>(visit);
    }
    static __forceinline__ void for_each_right(const auto& visit) {
      deal<right_loads, P::step, right_vectors, P::right_vector>(visit);
    }

    /// Deals the vectors of a tile out to the threads, and calls `visit(load, line, position)` for this one's.
    template <int Loads, int Lines, int Vectors, int Width>
    static __forceinline__ void deal(const auto& visit) {
#pragma unroll
      for (int i = 0; i < Loads; ++i) {
        const uint32 index = i * P::threads + threadIdx.x;
        if (Lines * Vectors % P::threads == 0 || index < Lines * Vectors)
          visit(i, index / Vectors, index % Vectors * Width);
      }
    }
  };

  static __forceinline__ void multiply(const Tiles& tiles, int slice, int down, int across, Sums& sums) {
#pragma unroll
    for (int k = 0; k < P::step / slices; ++k) {
      const int depth = k * slices + slice;
      for_each_quad_row([&](int row, int column) {
        const float left = Quad(tiles.left[depth][row / quad * threads_down + down])[row % quad];
        const Quad right = tiles.right[depth][column * threads_across + across];
#pragma unroll
        for (int i = 0; i < quad; ++i) sums[row][column][i] += left * right[i];
      });
    }
  }

  /// Leaves the total of all slices in slice 0.
  static __forceinline__ void add_slices(Shared& shared, int slice, Sums& sums) {
    for_each_quad_row([&](int row, int column) {
      if (slice > 0)
        shared.partial_sums[row * P::quads_across + column][threadIdx.x - slice_threads] = sums[row][column];
    });
    __syncthreads();
    if (slice > 0) return;
    for_each_quad_row([&](int row, int column) {
      for (int other = 0; other < slices - 1; ++other) {
        const Quad partial = shared.partial_sums[row * P::quads_across + column][threadIdx.x + other * slice_threads];
#pragma unroll
        for (int i = 0; i < quad; ++i) sums[row][column][i] += partial[i];
      }
    });
  }

  static __forceinline__ void run(const auto& arguments) {
    __shared__ Shared shared;
    const int first_column = blockIdx.x % P::tiles_across * P::tile_columns;
    const int first_row = blockIdx.x / P::tiles_across % P::tiles_down * P::tile_rows;
    const int batch = blockIdx.x / P::tiles_across / P::tiles_down;
    const int across = threadIdx.x % threads_across;
    const int down = threadIdx.x / threads_across % threads_down;
    const int slice = slices > 1 ? threadIdx.x / slice_threads : 0;

    Courier courier(batch, first_row, first_column);
    Sums sums{};
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    courier.fetch(arguments, 0);
    for (int depth = 0, turn = 0; depth < P::depth; depth += P::step, turn ^= 1) {
      courier.deliver(shared.tiles[turn]);
      __syncthreads();
      if (depth + P::step < P::depth) courier.fetch(arguments, depth + P::step);
      multiply(shared.tiles[turn], slice, down, across, sums);
    }
    if constexpr (slices > 1) {
      __syncthreads();
      add_slices(shared, slice, sums);
      if (slice > 0) return;
    }

    for_each_quad_row([&](int quad_row, int quad_column) {
      const int row = first_row + (quad_row / quad * threads_down + down) * quad + quad_row % quad;
      const auto pieces =
          bit_cast<Vector<Vector<float, P::right_vector>, quad / P::right_vector>>(sums[quad_row][quad_column]);
#pragma unroll
      for (int i = 0; i < quad / P::right_vector; ++i) {
        const int column = first_column + (quad_column * threads_across + across) * quad + i * P::right_vector;
        if (row >= P::rows || column >= P::columns) continue;
        // Groups lie side by side in the output, and matrices one below the other.
        P::Epilogue::finish(arguments, P::grouped ? row : batch * P::rows + row,
                            P::grouped ? batch * P::columns + column : column, pieces[i]);
      }
    });
  }

  static __forceinline__ void for_each_quad_row(const auto& visit) {
#pragma unroll
    for (int row = 0; row < P::quads_down * quad; ++row) {
#pragma unroll
      for (int column = 0; column < P::quads_across; ++column) visit(row, column);
    }
  }
};

}  // namespace inferfuse
