// The usual stem: a convolution of an image with stride 2, its epilogue, and a 3x3 max-pool with stride 2. Pointwise
// work on the image, such as quantising it, may come first.
//
// The operands change places here: the weights are the left one and stay in registers. A pixel takes 8 bytes in shared
// memory, so successive windows start 16 bytes apart, just as the tensor cores expect the lines of their right operand.
// They therefore read the windows straight from the image's rows, four taps to a product, and nothing is gathered.
// Three or seven taps are filled up with a zero weight. Even that would pass on a pixel that is not finite, so the last
// two taps read a second copy of the rows, whose odd pixels are zeros.
//
// A warpgroup slides down a strip of the image. A thread has two filters and some columns, so it pools downwards in its
// own registers, and across with one neighbour.
#pragma once

#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/geometry.cuh"
#include "kernels/cuda/device/hopper/wgmma.cuh"
#include "kernels/cuda/families/stem/loaded.cuh"

namespace inferfuse {

template <class P>
struct SlidingStemKernel {
  using Element = typename P::Element;
  using Conv = typename P::Conv;
  using Pool = typename P::Pool;
  using Output = typename P::Epilogue::Output;
  using Epilogue = typename P::Epilogue::template ForColumns<2>;

  /// A row of the strip has a pixel for each thread, and gives so many windows.
  static constexpr int windows = warpgroup_threads / 2;
  static constexpr int products_per_row = ceil_div(Conv::X::taps, 4);
  /// Each row of the output takes so many more rows of the input.
  static constexpr int advance = 4;
  static constexpr int ring_rows = 16;

  struct Shared {
    /// The last windows, which nothing uses, reach beyond their row.
    uint2 rows[ring_rows + 1][warpgroup_threads];
    uint2 even_pixels[ring_rows + 1][warpgroup_threads];
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  using Weights = Vector<uint32, 4>[Conv::Y::taps][products_per_row];
  using Pixels = Loaded<typename P::Input>[advance][P::channels];
  /// Rounding keeps the order, so only the peaks are quantised. A NaN would not have outlasted that.
  using Peak = If<P::Epilogue::rounds_to_bytes, MaximumNumber, Maximum>;
  /// A thread's share of a row of the convolution: two filters, for the even and the odd window of each eight.
  struct Row {
    Vector<float, 2> pairs[windows / 8][2];
  };

  /// The block's first output pixel, and what lies under it.
  struct Strip {
    Pixel output;

    __forceinline__ int conv_y(int row) const { return Pool::Y::start(output.y) + row; }
    __forceinline__ int conv_x(int window) const { return Pool::X::start(output.x) + window; }
    __forceinline__ Pixel input(int row) const {
      return {output.image, 0, Conv::Y::start(conv_y(0)) + row, Conv::X::start(conv_x(0)) + int(threadIdx.x)};
    }
    __forceinline__ bool has_input(int row) const {
      // The compiler would read a free size only behind a branch.
      return (uint32(input(row).y) < Conv::Y::input) & (uint32(input(row).x) < Conv::X::input);
    }
  };

  /// The first of the input rows that output row `turn` needs beyond those of the one before.
  static constexpr int first_new_row(int turn) { return turn * advance + Conv::Y::taps; }

  static __forceinline__ void fetch(const auto& arguments, const Strip& strip, int turn, Pixels& pixels) {
#pragma unroll
    for (int i = 0; i < advance; ++i) {
      const int row = first_new_row(turn) + i;
      const Pixel at = strip.input(row);
      const auto* pixel =
          P::Input::start(arguments) + (P::Images::offset(at.image) + P::Lines::offset(at.y) + P::InLine::offset(at.x));
#pragma unroll
      for (int channel = 0; channel < P::channels; ++channel)
        pixels[i][channel].fetch(pixel, channel, strip.has_input(row));
    }
  }

  static __forceinline__ void deliver(const auto& arguments, const Strip& strip, int turn, const Pixels& pixels,
                                      Shared& shared) {
    Watcher watcher;
#pragma unroll
    for (int i = 0; i < advance; ++i) {
      const int row = first_new_row(turn) + i;
      Vector<float, 4> pixel{};
#pragma unroll
      for (int channel = 0; channel < P::channels; ++channel)
        pixel[channel] = P::OnLoad::evaluate(arguments, 0, channel, splat<1>(pixels[i][channel].value()))[0];
      const Vector<Element, 4> rounded = strip.has_input(row) ? convert<Element>(pixel) : Vector<Element, 4>{};
      watcher.add(rounded);
      const uint2 bits = bit_cast<uint2>(rounded);
      shared.rows[uint32(row) % ring_rows][threadIdx.x] = bits;
      shared.even_pixels[uint32(row) % ring_rows][threadIdx.x] = threadIdx.x % 2 == 0 ? bits : uint2{};
    }
    watcher.report<Element>(arguments);
  }

  /// Describes 32 bytes of each window without a swizzle: pieces of a line, and lines, are both 16 bytes apart.
  static __forceinline__ uint64 windows_from(const uint2* pixel, bool lacks_last_tap) {
    constexpr uint64 eight_line_stride = 8;
    const uint64 piece_stride = 1 + (lacks_last_tap ? sizeof(Shared::rows) / 16 : 0);
    return uint64{shared_address(pixel) % (1 << 18) / 16} | piece_stride << 16 | eight_line_stride << 32;
  }

  static __forceinline__ Row nothing() {
    Row row;
#pragma unroll
    for (int i = 0; i < windows / 4; ++i) row.pairs[i / 2][i % 2] = splat<2>(Maximum::identity<float>());
    return row;
  }

  static __forceinline__ Row convolve(const auto& arguments, const Strip& strip, int row, const Shared& shared,
                                      const Weights& weights, const Epilogue& epilogue) {
    if (uint32(strip.conv_y(row)) >= Conv::Y::output) return nothing();
    Accumulators<windows> sums;
    begin_products();
#pragma unroll
    for (int i = 0; i < Conv::Y::taps * products_per_row; ++i) {
      const int tap = i / products_per_row, product = i % products_per_row;
      const uint2* first = &shared.rows[uint32(2 * row + tap) % ring_rows][4 * product];
      Wgmma<Element, windows>::multiply(sums, weights[tap][product],
                                        windows_from(first, 4 * product + 3 == Conv::X::taps), i > 0);
    }
    commit_products();
    wait_for_products();
    sums.pin();
    Row results;
#pragma unroll
    for (int i = 0; i < windows / 4; ++i) {
      const Patch<float>& patch = sums.patches[i / 4];
      const int upper = i / 2 % 2 * 4 + i % 2;
      results.pairs[i / 2][i % 2] =
          convert<float>(epilogue.evaluate_unrounded(arguments, 0, Vector<float, 2>{patch[upper], patch[upper + 2]}));
    }
    return results;
  }

  static __forceinline__ void raise(Row& peaks, const Row& row) {
#pragma unroll
    for (int i = 0; i < windows / 4; ++i) combine_into<Peak>(peaks.pairs[i / 2][i % 2], row.pairs[i / 2][i % 2]);
  }

  /// Pools across: a thread's two windows and the next, which is the even one of the next lane or of the next eight.
  static __forceinline__ void store(const auto& arguments, const Strip& strip, int turn, int filter, Row peaks) {
    const int lane = lane_index() % 4;
    // Each limit is compared with constants, which takes one register whatever the sizes are.
    const int first_window = strip.conv_x(lane * 2);
    const int windows_left = Conv::X::output - first_window;
    const int pixels_left = filter < P::filters ? smaller(P::strip_width, Pool::X::output - strip.output.x) - lane : 0;
    const int first_pixel =
        (strip.output.image * Pool::Y::output + strip.output.y + turn) * Pool::X::output + strip.output.x + lane;
#pragma unroll
    for (int i = 0; i < windows / 4; ++i) {
      if (i / 2 * 8 + i % 2 >= windows_left || (i < 2 && first_window + i < 0))
        peaks.pairs[i / 2][i % 2] = splat<2>(Maximum::identity<float>());
    }
#pragma unroll
    for (int eight = 0; eight < ceil_div(P::strip_width, 4); ++eight) {
      Vector<float, 2> peak;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float offered = lane == 0 ? peaks.pairs[(eight + 1) % (windows / 8)][0][i] : peaks.pairs[eight][0][i];
        peak[i] = __shfl_sync(whole_warp, offered, lane + 1, 4);
      }
      combine_into<Peak>(peak, peaks.pairs[eight][0]);
      combine_into<Peak>(peak, peaks.pairs[eight][1]);
      if (eight * 4 < pixels_left)
        Output::store(arguments, first_pixel + eight * 4, filter, P::Epilogue::rounded(peak));
    }
  }

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const uint32 block = blockIdx.x;
    const Strip strip{{int(block / P::strips_across / P::strips_down), 0,
                       int(block / P::strips_across % P::strips_down) * P::strip_height,
                       int(block % P::strips_across) * P::strip_width}};
    const int filter = threadIdx.x / 4 * 2;
    let_next_kernel_start(arguments);
    Weights weights;
#pragma unroll
    for (int i = 0; i < Conv::Y::taps * products_per_row; ++i) {
      weights[i / products_per_row][i % products_per_row] =
          bit_cast<Vector<uint32, 4>>(P::Weights::template load_stored<8>(arguments, i, threadIdx.x * 8));
    }
    Epilogue epilogue;
    epilogue.hold(arguments, smaller(filter, P::filters - 2));
    wait_for_earlier_kernels();

    // The first row of the convolution, on its own, stands for the turns before the first.
    Pixels pixels, earlier;
    if constexpr (Conv::Y::taps > advance) fetch(arguments, strip, -2, earlier);
    fetch(arguments, strip, -1, pixels);
    if constexpr (Conv::Y::taps > advance) deliver(arguments, strip, -2, earlier, shared);
    const int turns = smaller(P::strip_height, Pool::Y::output - strip.output.y);
    Row peaks = nothing();
#pragma unroll 1
    for (int turn = -1; turn < turns; ++turn) {
      // The ring is long enough for these rows to be free, even if another warp is still in the previous turn.
      deliver(arguments, strip, turn, pixels, shared);
      publish_to_async_units();
      __syncthreads();
      if (turn + 1 < turns) fetch(arguments, strip, turn + 1, pixels);
      if (turn >= 0) raise(peaks, convolve(arguments, strip, 2 * turn + 1, shared, weights, epilogue));
      const Row last = convolve(arguments, strip, 2 * turn + 2, shared, weights, epilogue);
      raise(peaks, last);
      if (turn >= 0) store(arguments, strip, turn, filter, peaks);
      peaks = last;
    }
  }
};

}  // namespace inferfuse
