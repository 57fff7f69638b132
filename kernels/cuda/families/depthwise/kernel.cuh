// Two-dimensional depthwise convolutions out of shared memory, with the 1x1 convolution that may come before them.
//
// A block keeps one chunk of the channels, with its weights in registers, and works through tiles of the output. A
// source (patches.cuh) lays out the pixels under each tile with their padding, so the filter checks no bounds and all
// its addresses are constants. A thread takes a few channels of a small piece of the tile.
#pragma once

#include "kernels/cuda/families/depthwise/patches.cuh"

namespace inferfuse {

template <class P>
struct DepthwiseKernel {
  using Source = typename P::template Source<P>;
  using Y = typename P::Geometry::Y;
  using X = typename P::Geometry::X;
  using Values = Vector<float, P::vector>;
  using Weights = Values[Y::taps][X::taps];
  using Epilogue = typename P::Epilogue::template ForColumns<P::vector>;
  static_assert(sizeof(typename Source::Shared) <= P::shared_bytes);

  static constexpr uint32 chunks = ceil_div(P::channels, P::chunk);

  static constexpr uint32 pieces_across = P::tile_width / P::piece_width;
  static constexpr uint32 pieces = P::tile_height / P::piece_height * pieces_across;
  /// The threads that share a piece.
  static constexpr uint32 team = P::chunk / P::vector;
  static constexpr uint32 teams = P::threads / team;

  static __forceinline__ uint32 tile_at(uint32 turn) { return turn * P::blocks_per_chunk + blockIdx.x / chunks; }

  static __forceinline__ Pixel output_corner(const auto& arguments, uint32 turn) {
    const uint32 tile = arguments.plain.backwards ? P::tiles - 1 - tile_at(turn) : tile_at(turn);
    return {int(tile / P::tiles_across / P::tiles_down), 0,
            int(tile / P::tiles_across % P::tiles_down) * P::tile_height, int(tile % P::tiles_across) * P::tile_width};
  }

  static __forceinline__ Pixel input_corner(Pixel output) {
    return {output.image, 0, Y::start(output.y), X::start(output.x)};
  }

  /// Goes down the piece's input rows, and gives each row of results to `finish` as soon as it is complete.
  static __forceinline__ void filter(const uint8* corner, const Weights& weights, const auto& finish) {
    using Stored = Vector<typename P::Element, P::vector>;
    using Word = If<sizeof(Stored) == 8, uint2, If<sizeof(Stored) == 4, uint32, uint16>>;
    Values sums[P::piece_height][P::piece_width]{};
#pragma unroll
    for (int down = 0; down < (P::piece_height - 1) * Y::stride + Y::taps; ++down) {
#pragma unroll
      for (int across = 0; across < (P::piece_width - 1) * X::stride + X::taps; ++across) {
        const Word word = *reinterpret_cast<const Word*>(corner + (down * Source::width + across) * Source::pitch);
        const Values pixel = convert<float>(bit_cast<Stored>(word));
#pragma unroll
        for (int tap_y = down % Y::stride; tap_y < Y::taps; tap_y += Y::stride) {
#pragma unroll
          for (int tap_x = across % X::stride; tap_x < X::taps; tap_x += X::stride) {
            const int row = (down - tap_y) / Y::stride;
            const int column = (across - tap_x) / X::stride;
            if (uint32(row) >= P::piece_height || uint32(column) >= P::piece_width) continue;
#pragma unroll
            for (int i = 0; i < P::vector; ++i) sums[row][column][i] += pixel[i] * weights[tap_y][tap_x][i];
          }
        }
      }
      const int top = down - (Y::taps - 1);
      if (top >= 0 && top % Y::stride == 0) finish(top / Y::stride, sums[top / Y::stride]);
    }
  }

  static __forceinline__ void filter_tile(const auto& arguments, const uint8* patch, Pixel corner, int channel,
                                          const Weights& weights, const Epilogue& epilogue) {
    if (threadIdx.x >= teams * team || channel >= P::channels) return;
#pragma unroll 1
    for (uint32 piece = threadIdx.x / team; piece < pieces; piece += teams) {
      const int down = piece / pieces_across * P::piece_height;
      const int across = piece % pieces_across * P::piece_width;
      const int y = corner.y + down;
      const int x = corner.x + across;
      if (y >= Y::output || x >= X::output) continue;
      const int first_pixel = (corner.image * Y::output + y) * X::output + x;
      const int offset = (down * Y::stride * Source::width + across * X::stride) * Source::pitch +
                         threadIdx.x % team * P::vector * sizeof(typename P::Element);
      filter(patch + offset, weights, [&](int row, const auto& sums) {
#pragma unroll
        for (int column = 0; column < P::piece_width; ++column) {
          const int pixel = first_pixel + row * X::output + column;
          const bool exists = (known_multiple<Y::output, P::piece_height> || y + row < Y::output) &&
                              (known_multiple<X::output, P::piece_width> || x + column < X::output);
          if (exists)
            P::Epilogue::Output::store(arguments, pixel, channel, epilogue.evaluate(arguments, pixel, sums[column]));
        }
      });
    }
  }

  static __forceinline__ void run(const auto& arguments) {
    const int first_channel = blockIdx.x % chunks * P::chunk;
    const int channel = first_channel + threadIdx.x % team * P::vector;
    const int existing_channel = smaller(channel, P::channels - P::vector);
    let_next_kernel_start(arguments);
    Source source(arguments, dynamic_shared<typename Source::Shared>(), first_channel);
    Weights weights;
#pragma unroll
    for (int tap = 0; tap < P::Geometry::taps; ++tap)
      weights[tap / X::taps][tap % X::taps] = P::Weights::template load<P::vector>(arguments, tap, existing_channel);
    Epilogue epilogue;
    epilogue.hold(arguments, existing_channel);
    __syncthreads();
    wait_for_earlier_kernels();

    const auto fetch = [&](uint32 turn) {
      if (threadIdx.x == 0 && tile_at(turn) < P::tiles)
        source.fetch(arguments, turn, input_corner(output_corner(arguments, turn)));
      __syncwarp();
    };
    for (int turn = 0; turn < P::stages; ++turn) fetch(turn);
#pragma unroll 1
    for (uint32 turn = 0; tile_at(turn) < P::tiles; ++turn) {
      const Pixel corner = output_corner(arguments, turn);
      source.with_patch(
          arguments, turn, input_corner(corner),
          [&](const uint8* patch) { filter_tile(arguments, patch, corner, channel, weights, epilogue); },
          [&] { fetch(turn + P::stages); });
    }
  }
};

}  // namespace inferfuse
