// A deformable convolution as an implicit product. Each piece of the left side is interpolated on its way to shared
// memory, so the samples are never stored.
#pragma once

#include "kernels/cuda/families/mma/sources.cuh"

namespace inferfuse {

template <class P>
class Samples {
  using G = typename P::Geometry;
  using Element = typename P::Left::Stored;
  static constexpr int piece_channels = piece_bytes / sizeof(Element);
  using Values = Vector<float, piece_channels>;

  /// The two pixels around a position along one axis. One outside the image has no weight.
  struct Neighbours {
    int low;
    float weights[2];

    Neighbours() = default;
    __forceinline__ Neighbours(float position, int extent) {
      constexpr float farthest = 1 << 30;
      position = primitive::min(primitive::max(position, -farthest), farthest);
      low = convert<int>(floorf(position));
      const float fraction = position - floorf(position);
      weights[0] = uint32(low) < uint32(extent) ? 1 - fraction : 0;
      weights[1] = uint32(low + 1) < uint32(extent) ? fraction : 0;
    }
  };

 public:
  struct Row {
    int number;
    int first_channel;
    Pixel corner;
  };

  static __forceinline__ Row row(int group, int index) { return {index, group * P::group_channels, G::corner(index)}; }

  /// Its left offset is a channel of the group.
  static __forceinline__ Piece piece(const auto& arguments, int index) {
    return bit_cast<Piece>(P::Table::template load_stored<4>(arguments, index, 0));
  }

  /// All of a thread's pieces are worked out before any is stored, so that their loads overlap.
  template <int Rows>
  static __forceinline__ void fetch(const auto& arguments, const Row (&rows)[Rows], const Piece& piece,
                                    const auto& for_each_line) {
    Vector<Element, piece_channels> samples[Rows];
    Watcher watcher;
    for_each_line(
        [&](int i, uint8* /*to*/) { watcher.add(samples[i] = convert<Element>(sample(arguments, rows[i], piece))); });
    for_each_line([&](int i, uint8* to) { *reinterpret_cast<uint4*>(to) = bit_cast<uint4>(samples[i]); });
    watcher.report<Element>(arguments);
  }

  static constexpr bool side_by_side = true;

 private:
  static __forceinline__ Values sample(const auto& arguments, const Row& row, const Piece& piece) {
    const int channel = row.first_channel + piece.left_offset;
    const int tap =
        (piece.z / G::Z::dilation * G::Y::taps + piece.y / G::Y::dilation) * G::X::taps + piece.x / G::X::dilation;
    const int point = channel / P::offset_channels * G::taps + tap;
    const int starts[] = {row.corner.z + piece.z, row.corner.y + piece.y, row.corner.x + piece.x};
    const int extents[] = {G::Z::input, G::Y::input, G::X::input};
    Neighbours axes[P::rank];
#pragma unroll
    for (int axis = 0; axis < P::rank; ++axis) {
      const float offset = P::Offsets::template load<1>(arguments, row.number, point * P::rank + axis)[0];
      axes[axis] = {offset + starts[3 - P::rank + axis], extents[3 - P::rank + axis]};
    }
    const float factor = P::has_mask ? P::Mask::template load<1>(arguments, row.number, point)[0] : 1;

    Values sums{};
#pragma unroll
    for (int corner = 0; corner < 1 << P::rank; ++corner) {
      uint32 pixel = row.corner.image;
      float weight = 1;
#pragma unroll
      for (int axis = 0; axis < P::rank; ++axis) {
        const int side = corner >> axis & 1;
        pixel = pixel * extents[3 - P::rank + axis] + axes[axis].low + side;
        weight = (weight == 0) | (axes[axis].weights[side] == 0) ? 0 : weight * axes[axis].weights[side];
      }
      // A pixel without weight counts as 0, whatever it holds. A branch would hold up the other loads.
      auto words = bit_cast<Vector<uint32, 4>>(
          P::Left::template load_stored<piece_channels>(arguments, weight != 0 ? pixel : 0, channel));
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = weight != 0 ? words[i] : 0;
      const Values values = convert<float>(bit_cast<Vector<Element, piece_channels>>(words));
#pragma unroll
      for (int i = 0; i < piece_channels; ++i) sums[i] += weight * values[i];
    }
#pragma unroll
    for (int i = 0; i < piece_channels; ++i) sums[i] = i * int(sizeof(Element)) < piece.bytes ? sums[i] * factor : 0;
    return sums;
  }
};

}  // namespace inferfuse
