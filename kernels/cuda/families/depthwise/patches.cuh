// Where a depthwise convolution's input comes from. A source puts the pixels under a tile of the output, its patch,
// into shared memory: P::chunk channels of each, `pitch` bytes apart, with zeros outside the image.
//
// The whole block constructs it before the wait for earlier kernels. One thread calls `fetch`, P::stages turns ahead.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/geometry.cuh"
#include "kernels/cuda/device/hopper/patch.cuh"

namespace inferfuse {

template <class P>
struct PatchShape {
  using Y = typename P::Geometry::Y;
  using X = typename P::Geometry::X;
  static constexpr int height = (P::tile_height - 1) * Y::stride + Y::span;
  static constexpr int width = (P::tile_width - 1) * X::stride + X::span;
};

/// The input lies in global memory, and the copy engine brings it in.
template <class P>
class LoadedPatches : public PatchShape<P> {
  using Shape = PatchShape<P>;

 public:
  static constexpr int pitch = P::chunk * sizeof(typename P::Element);

  struct Shared {
    struct alignas(128) {
      uint8 bytes[Shape::height * Shape::width * pitch];
    } patches[P::stages];
    Barrier arrived[P::stages];
  };

  __forceinline__ LoadedPatches(const auto& arguments, Shared& shared, int first_channel)
      : shared_(shared), first_channel_(first_channel) {
    if (threadIdx.x > 0) return;
    prefetch_map(arguments.maps[0]);
    for (Barrier& barrier : shared.arrived) barrier.initialise(1);
    publish_to_async_units();
  }

  __forceinline__ void fetch(const auto& arguments, uint32 turn, Pixel corner) {
    Barrier& arrived = shared_.arrived[turn % P::stages];
    arrived.arrive_expecting(sizeof shared_.patches[0].bytes);
    load_tile(&shared_.patches[turn % P::stages], arguments.maps[0], {first_channel_, corner.x, corner.y, corner.image},
              arrived);
  }

  /// Calls `use(patch)`, and `refill()` as soon as the turn's buffer is free.
  __forceinline__ void with_patch(const auto& /*arguments*/, uint32 turn, Pixel /*corner*/, const auto& use,
                                  const auto& refill) {
    shared_.arrived[turn % P::stages].wait(turn / P::stages);
    use(shared_.patches[turn % P::stages].bytes);
    __syncthreads();
    refill();
  }

 private:
  Shared& shared_;
  int first_channel_;
};

/// The input is the result of a 1x1 convolution from fewer channels, and never exists in global memory: the block
/// loads that convolution's input, and multiplies on the tensor cores.
///
/// It does so for a box within the patch. Along an axis where one tile covers the image, the box leaves the padding
/// out.
template <class P>
class ExpandedPatches : public PatchShape<P> {
  using Shape = PatchShape<P>;
  using Element = typename P::Element;
  static constexpr int box_pixels = P::box_height * P::box_width;
  static constexpr int step_channels = P::step_bytes / sizeof(Element);
  static constexpr int steps = ceil_div(P::depth, step_channels);
  static constexpr int slices_per_step = P::step_bytes / wgmma_depth_bytes;
  static constexpr int input_map = 0, weight_map = 1;
  using Matrix = SharedMatrix<P::step_bytes>;

 public:
  /// The extra 16 bytes stagger consecutive pixels over the banks.
  static constexpr int pitch = P::chunk * sizeof(Element) + 16;

  struct Shared {
    SwizzledTile<round_up(box_pixels, wgmma_rows), P::step_bytes> input[P::stages][steps];
    SwizzledTile<P::chunk, P::step_bytes> weights[steps];
    /// A last pixel takes the results that belong nowhere.
    uint4 patch[Shape::height * Shape::width + 1][pitch / 16];
    Barrier arrived[P::stages];
    Barrier weights_arrived;
  };

  __forceinline__ ExpandedPatches(const auto& arguments, Shared& shared, int first_channel) : shared_(shared) {
    if (threadIdx.x == 0) {
      prefetch_map(arguments.maps[input_map]);
      for (Barrier& barrier : shared.arrived) barrier.initialise(1);
      shared.weights_arrived.initialise(1);
      publish_to_async_units();
      shared.weights_arrived.arrive_expecting(sizeof shared.weights);
      for (int step = 0; step < steps; ++step) {
        load_tile(&shared.weights[step], arguments.maps[weight_map], {step * step_channels, first_channel, 0, 0},
                  shared.weights_arrived);
      }
    }
#pragma unroll
    for (int i = 0; i < P::chunk / 8; ++i)
      epilogues_[i].hold(arguments, smaller(first_channel + i * 8, P::channels - 8) + lane_index() % 4 * 2);
    if constexpr (box_pixels < Shape::height * Shape::width) {
      for (int i = threadIdx.x; i < sizeof shared.patch / 16; i += P::threads)
        reinterpret_cast<uint4*>(shared.patch)[i] = {};
    }
  }

  __forceinline__ void fetch(const auto& arguments, uint32 turn, Pixel corner) {
    Barrier& arrived = shared_.arrived[turn % P::stages];
    arrived.arrive_expecting(steps * box_pixels * P::step_bytes);
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      load_tile(&shared_.input[turn % P::stages][step], arguments.maps[input_map],
                {step * step_channels, corner.x + P::box_left, corner.y + P::box_top, corner.image}, arrived);
    }
  }

  /// Calls `use(patch)`, and `refill()` as soon as the turn's buffer is free.
  __forceinline__ void with_patch(const auto& arguments, uint32 turn, Pixel corner, const auto& use,
                                  const auto& refill) {
    if (turn == 0) shared_.weights_arrived.wait(0);
    shared_.arrived[turn % P::stages].wait(turn / P::stages);
    const int warp = warp_index();
#pragma unroll 1
    for (int first = warp / warpgroup_warps * wgmma_rows; first < box_pixels;
         first += P::threads / warpgroup_threads * wgmma_rows) {
      Accumulators<P::chunk> sums;
      begin_products();
#pragma unroll
      for (int slice = 0; slice < ceil_div(P::depth, patch_size); ++slice) {
        const Matrix input(shared_.input[turn % P::stages][slice / slices_per_step].row(first));
        const Matrix weights(&shared_.weights[slice / slices_per_step]);
        Wgmma<Element, P::chunk>::multiply(sums, input.slice(slice % slices_per_step),
                                           weights.slice(slice % slices_per_step), slice > 0);
      }
      commit_products();
      const int own_first = first + warp % warpgroup_warps * patch_size;
      const uint32 address = destination(corner, own_first + lane_index() % patch_size);
      wait_for_products();
      sums.pin();
      if (own_first < box_pixels) finish(arguments, sums, own_first, address);
    }
    __syncthreads();
    refill();
    use(reinterpret_cast<const uint8*>(shared_.patch));
    __syncthreads();
  }

 private:
  /// Where this lane's half of the channels of the box's pixel `index` go. Outside the image it writes zeros there
  /// itself, since padding comes after the epilogue, and sends the results nowhere.
  __forceinline__ uint32 destination(Pixel corner, uint32 index) {
    const int down = P::box_top + index / P::box_width;
    const int across = P::box_left + index % P::box_width;
    const int half = lane_index() / patch_size;
    uint4* pixel = shared_.patch[down * Shape::width + across] + half;
    const bool inside = uint32(corner.y + down) < Shape::Y::input && uint32(corner.x + across) < Shape::X::input;
    if (index < box_pixels && !inside) {
#pragma unroll
      for (int patch = 0; patch < P::chunk / patch_size; ++patch) pixel[2 * patch] = {};
    }
    return shared_address(index < box_pixels && inside ? pixel : shared_.patch[Shape::height * Shape::width] + half);
  }

  __forceinline__ void finish(const auto& arguments, const Accumulators<P::chunk>& sums, int first,
                              uint32 address) const {
    // For this lane's two pixels. Those past the box are garbage.
    Watcher watchers[2];
#pragma unroll
    for (int patch = 0; patch < P::chunk / patch_size; ++patch) {
      const auto pairs = bit_cast<Vector<Vector<float, 2>, 4>>(sums.patches[patch]);
      Vector<Vector<Element, 2>, 4> results;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        results[i] = convert<Element>(epilogues_[2 * patch + i / 2].evaluate(arguments, 0, pairs[i]));
        watchers[i % 2].add(results[i]);
      }
      write_patch(address + patch * patch_size * sizeof(Element), bit_cast<Patch<Element>>(results));
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (first + i * 8 + lane_index() / 4 < box_pixels) watchers[i].report<Element>(arguments);
    }
  }

  Shared& shared_;
  /// For this lane's pair of columns in each eight.
  typename P::Expansion::template ForColumns<2> epilogues_[P::chunk / 8];
};

}  // namespace inferfuse
