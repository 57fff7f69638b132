// The first convolution of an image network: at most four input channels in any layout and type, with its epilogue
// and the max-pool that may follow. Nothing in between touches global memory.
//
// For each tile of the output, a block
//   1. converts or quantises the input pixels under it into shared memory, four channels each;
//   2. multiplies on the tensor cores, where a thread's operand is one whole pixel, so four taps make one product (two
//   in float32);
//   3. leaves the finished convolution in shared memory, and pools from there.
// The next tile's pixels are on their way into registers meanwhile.
#pragma once

#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/geometry.cuh"
#include "kernels/cuda/device/hopper/sums.cuh"
#include "kernels/cuda/families/stem/loaded.cuh"

namespace inferfuse {

template <class P, class Operands = typename P::Epilogue::Operands>
struct StemKernel;

template <class P, class... Operands>
struct StemKernel<P, List<Operands...>> {
  using Element = typename P::Element;
  using Output = typename P::Epilogue::Output;
  using Result = typename Output::Stored;
  using Conv = typename P::Conv;
  using Pool = typename P::Pool;

  /// The extent along one axis of what `count` consecutive windows cover.
  template <class A>
  static constexpr int covered(int count) {
    return (count - 1) * A::stride + A::span;
  }

  static constexpr int conv_height = covered<typename Pool::Y>(P::tile_height);
  static constexpr int conv_width = covered<typename Pool::X>(P::tile_width);
  static constexpr int input_height = covered<typename Conv::Y>(conv_height);
  static constexpr int input_width = covered<typename Conv::X>(conv_width);
  static constexpr int conv_pixels = conv_height * conv_width;
  static constexpr int input_pixels = input_height * input_width;
  static constexpr int pixels_per_thread = ceil_div(input_pixels, P::threads);

  static constexpr int taps_per_product = 4;
  static constexpr int products = ceil_div(Conv::taps, taps_per_product);
  static constexpr bool is_wide = is_same<Element, float>;
  static constexpr int products_per_tile = 128 / (taps_per_product * sizeof(Vector<Element, 4>));
  static constexpr int weight_tiles = ceil_div(products, products_per_tile);
  static constexpr int weight_terms = is_wide ? ThreeProductSums<P::tile_filters>::terms : 1;
  using PixelBits = If<is_wide, uint4, uint2>;
  static constexpr int vector = 16 / sizeof(Result);

  struct Shared {
    SwizzledTile<P::tile_filters> weights[weight_tiles][weight_terms];
    /// The extra vector staggers consecutive pixels over the banks.
    Vector<Result, vector> conv[conv_pixels][P::tile_filters / vector + 1];
    PixelBits input[input_pixels];
    Barrier weights_loaded;
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  using InputPixels = Loaded<typename P::Input>[pixels_per_thread][P::channels];
  struct Biases : ColumnValues<Operands, P::tile_filters, P::filters>... {};

  static __forceinline__ Pixel output_corner(uint32 tile) {
    return {int(tile / P::tiles_across / P::tiles_down), 0,
            int(tile / P::tiles_across % P::tiles_down) * P::tile_height, int(tile % P::tiles_across) * P::tile_width};
  }

  static __forceinline__ void fetch_input(const auto& arguments, Pixel corner, InputPixels& pixels) {
    const int top = Conv::Y::start(Pool::Y::start(corner.y));
    const int left = Conv::X::start(Pool::X::start(corner.x));
#pragma unroll
    for (int i = 0; i < pixels_per_thread; ++i) {
      const uint32 index = i * P::threads + threadIdx.x;
      const Pixel pixel{corner.image, 0, top + int(index / input_width), left + int(index % input_width)};
      const bool inside = index < input_pixels && uint32(pixel.y) < Conv::Y::input && uint32(pixel.x) < Conv::X::input;
#pragma unroll
      for (int channel = 0; channel < P::channels; ++channel)
        pixels[i][channel].fetch(P::Input::address(arguments, Conv::input_row(pixel), 0), channel, inside);
    }
  }

  static __forceinline__ void deliver_input(const auto& arguments, const InputPixels& pixels, Shared& shared) {
#pragma unroll
    for (int i = 0; i < pixels_per_thread; ++i) {
      Vector<float, 4> pixel{};
#pragma unroll
      for (int channel = 0; channel < P::channels; ++channel)
        pixel[channel] = P::OnLoad::apply(splat<1>(pixels[i][channel].value()))[0];
      const int index = i * P::threads + threadIdx.x;
      if (index < input_pixels) shared.input[index] = bit_cast<PixelBits>(narrow<Element>(arguments, pixel));
    }
  }

  /// `pixel(half, product)` is what this lane's tap of a product sees for its upper or lower output pixel.
  static __forceinline__ auto multiply_narrow(const Shared& shared, const auto& pixel) {
    Vector<uint32, 4> left[products];
#pragma unroll
    for (int product = 0; product < products; ++product) {
      const uint2 a = pixel(0, product), b = pixel(1, product);
      left[product] = {a.x, b.x, a.y, b.y};
    }
    Accumulators<P::tile_filters> sums;
    begin_products();
#pragma unroll
    for (int product = 0; product < products; ++product) {
      const SharedMatrix weights(&shared.weights[product / products_per_tile]);
      Wgmma<Element, P::tile_filters>::multiply(sums, left[product], weights.slice(product % products_per_tile),
                                                product > 0);
    }
    commit_products();
    wait_for_products();
    sums.pin();
    return sums;
  }

  static __forceinline__ auto multiply_wide(const Shared& shared, const auto& pixel) {
    ThreeProductSums<P::tile_filters> parts;
#pragma unroll
    for (int tile = 0; tile < weight_tiles; ++tile) {
      Vector<uint32, 4> left[2 * products_per_tile];
#pragma unroll
      for (int i = 0; i < products_per_tile; ++i) {
        const uint4 a = pixel(0, tile * products_per_tile + i), b = pixel(1, tile * products_per_tile + i);
        left[2 * i] = {a.x, b.x, a.y, b.y};
        left[2 * i + 1] = {a.z, b.z, a.w, b.w};
      }
      parts.add(left, shared.weights[tile], tile == 0);
    }
    Accumulators<P::tile_filters> sums;
#pragma unroll
    for (int patch = 0; patch < P::tile_filters / patch_size; ++patch) sums.patches[patch] = parts.patch(0, patch);
    return sums;
  }

  static constexpr int tap_offset(uint32 tap) {
    return tap / Conv::X::taps * Conv::Y::dilation * input_width + tap % Conv::X::taps * Conv::X::dilation;
  }

  /// Convolves the 64 pixels from `first` on; the calling warp finishes 16 of them.
  static __forceinline__ void convolve(Shared& shared, const Biases& biases, int first) {
    const int upper = first + threadIdx.x % warpgroup_threads / warp_size * patch_size + lane_index() / 4;
    const auto window_of = [&](uint32 pixel) {
      pixel = smaller(pixel, conv_pixels - 1);
      return shared.input + pixel / conv_width * Conv::Y::stride * input_width + pixel % conv_width * Conv::X::stride;
    };
    const PixelBits* windows[] = {window_of(upper), window_of(upper + 8)};
    const auto under_tap = [&](int half, int product) {
      const int first_tap = product * taps_per_product;
      const bool exists =
          first_tap + taps_per_product <= Conv::taps || first_tap + lane_index() % taps_per_product < Conv::taps;
      // Products that start in the same column of the window share the second term, and the first is a constant.
      const int column = first_tap % Conv::X::taps;
      const int row_start = tap_offset(first_tap) - tap_offset(column);
      return exists ? (windows[half] + tap_offset(column + lane_index() % taps_per_product))[row_start] : PixelBits{};
    };
    Accumulators<P::tile_filters> sums;
    if constexpr (is_wide) {
      sums = multiply_wide(shared, under_tap);
    } else {
      sums = multiply_narrow(shared, under_tap);
    }

#pragma unroll
    for (int patch = 0; patch < P::tile_filters / patch_size; ++patch) {
      const auto results = convert<Result>(P::Epilogue::apply(
          sums.patches[patch],
          static_cast<const ColumnValues<Operands, P::tile_filters, P::filters>&>(biases).patch(patch)...));
      const auto pairs = bit_cast<Vector<Vector<Result, 2>, 4>>(results);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int pixel = upper + i % 2 * 8;
        if (pixel < conv_pixels)
          reinterpret_cast<Vector<Result, 2>*>(shared.conv[pixel])[patch * 8 + i / 2 * 4 + lane_index() % 4] = pairs[i];
      }
    }
  }

  static __forceinline__ void pool(const auto& arguments, const Shared& shared, Pixel corner) {
    constexpr uint32 vectors = P::filters / vector;
    for (uint32 index = threadIdx.x; index < P::tile_height * P::tile_width * vectors; index += P::threads) {
      const int down = index / vectors / P::tile_width;
      const int across = index / vectors % P::tile_width;
      const int y = corner.y + down;
      const int x = corner.x + across;
      if (y >= Pool::Y::output || x >= Pool::X::output) continue;

      Vector<Result, vector> peak = splat<vector>(convert<Result>(-infinity()));
#pragma unroll
      for (int tap = 0; tap < Pool::taps; ++tap) {
        const Pixel offset = Pool::under_tap({}, tap);
        if (!Pool::Y::inside(Pool::Y::start(y) + offset.y) || !Pool::X::inside(Pool::X::start(x) + offset.x)) continue;
        const int pixel = (down * Pool::Y::stride + offset.y) * conv_width + across * Pool::X::stride + offset.x;
        const uint4 values = reinterpret_cast<const uint4&>(shared.conv[pixel][index % vectors]);
        peak = stored_maximum(peak, bit_cast<Vector<Result, vector>>(values));
      }
      Output::store(arguments, (corner.image * Pool::Y::output + y) * Pool::X::output + x, index % vectors * vector,
                    peak);
    }
  }

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    let_next_kernel_start(arguments);
    if (threadIdx.x == 0) {
      shared.weights_loaded.initialise(1);
      publish_to_async_units();
      shared.weights_loaded.arrive_expecting(sizeof shared.weights);
      for (int tile = 0; tile < weight_tiles; ++tile) {
        for (int term = 0; term < weight_terms; ++term)
          load_tile(&shared.weights[tile][term], arguments.maps[term], {tile * int(128 / sizeof(Element)), 0, 0, 0},
                    shared.weights_loaded);
      }
    }
    Biases biases;
    (static_cast<ColumnValues<Operands, P::tile_filters, P::filters>&>(biases).fetch(arguments, 0), ...);
    wait_for_earlier_kernels();

    InputPixels pixels;
    fetch_input(arguments, output_corner(blockIdx.x), pixels);
    for (int tile = blockIdx.x; tile < P::tiles; tile += P::blocks) {
      deliver_input(arguments, pixels, shared);
      __syncthreads();
      if (tile + P::blocks < P::tiles) fetch_input(arguments, output_corner(tile + P::blocks), pixels);
      shared.weights_loaded.wait(0);
#pragma unroll 1
      for (int first = warp_index() / warpgroup_warps * wgmma_rows; first < conv_pixels;
           first += P::threads / warpgroup_threads * wgmma_rows) {
        convolve(shared, biases, first);
      }
      __syncthreads();
      pool(arguments, shared, output_corner(tile));
    }
  }
};

}  // namespace inferfuse
