// The main loops. A warpgroup adds one step of the depth after another to its Strips x 64 by Columns sums.
//
// `add<Slices>` takes so many times 32 bytes of `left`'s rows, and of `right`, which holds the weights as `terms` tiles
// that add up to them. Those tiles are free again `lag` calls later, or after `settle`, which must precede `patch`.
#pragma once

#include "kernels/cuda/device/float_parts.cuh"
#include "kernels/cuda/device/hopper/patch.cuh"

namespace inferfuse {

/// The tensor cores multiply the operands as they lie in shared memory.
template <class Element, int Columns, int Strips>
class DirectSums {
 public:
  static constexpr int terms = 1;
  static constexpr int lag = 1;

  /// For sums that do not start from 0. No call of `add` is then the first.
  __forceinline__ auto& accumulators() { return sums_; }

  template <int Slices, int Rows, int RowBytes>
  __forceinline__ void add(const SwizzledTile<Rows, RowBytes>& left, int first_row, const auto& right, bool is_first) {
    using Matrix = SharedMatrix<RowBytes>;
    begin_products();
#pragma unroll
    for (int slice = 0; slice < Slices; ++slice) {
#pragma unroll
      for (int strip = 0; strip < Strips; ++strip) {
        Wgmma<Element, Columns>::multiply(sums_[strip], Matrix(left.row(first_row + strip * wgmma_rows)).slice(slice),
                                          Matrix(&right[0]).slice(slice), !is_first || slice > 0);
      }
    }
    commit_products();
    wait_for_products<1>();
  }

  __forceinline__ void settle() {
    wait_for_products();
#pragma unroll
    for (auto& strip : sums_) strip.pin();
  }

  __forceinline__ Patch<float> patch(int strip, int index) const { return convert<float>(sums_[strip].patches[index]); }

 private:
  Accumulators<Columns, SumOf<Element>> sums_[Strips];
};

/// Float32 accuracy, as float_parts.cuh explains. The host has split the weights; the activations are split in
/// registers.
template <int Columns>
class ThreeProductSums {
 public:
  static constexpr int terms = 2;
  static constexpr int lag = 0;

  template <int Slices>
  __forceinline__ void add(const auto& left, int first_row, const auto& right, bool is_first) {
    const int row = first_row + warp_index() % warpgroup_warps * patch_size;
    Vector<uint32, 4> floats[Slices];
    // Moved as pairs of 16 bits, floats land where a tf32 product wants them.
#pragma unroll
    for (int slice = 0; slice < Slices; ++slice)
      floats[slice] = bit_cast<Vector<uint32, 4>>(read_patch<float16>(patch_address(left, row, slice * patch_size)));
    add(floats, right, is_first);
  }

  template <int Slices, int RowBytes>
  __forceinline__ void add(const Vector<uint32, 4> (&high)[Slices],
                           const SwizzledTile<Columns, RowBytes> (&right)[terms], bool is_first) {
    Vector<uint32, 4> low[Slices];
#pragma unroll
    for (int i = 0; i < 4 * Slices; ++i) low[i / 4][i % 4] = low_part(high[i / 4][i % 4], high[i / 4][i % 4]);

    using Product = Wgmma<float, Columns>;
    const SharedMatrix<RowBytes> right_high(&right[0]), right_low(&right[1]);
    begin_products();
#pragma unroll
    for (int slice = 0; slice < Slices; ++slice)
      Product::multiply(step_, high[slice], right_high.slice(slice), slice > 0);
#pragma unroll
    for (int slice = 0; slice < Slices; ++slice) {
      Product::multiply(corrections_, low[slice], right_high.slice(slice), !is_first || slice > 0);
      Product::multiply(corrections_, high[slice], right_low.slice(slice), true);
    }
    commit_products();
    wait_for_products();
    step_.pin();
    corrections_.pin();
#pragma unroll
    for (int i = 0; i < Columns / 2; ++i) totals_.patches[i / 8][i % 8] += step_.patches[i / 8][i % 8];
  }

  __forceinline__ void settle() {}

  __forceinline__ Patch<float> patch(int /*strip*/, int index) const {
    return corrected(totals_.patches[index], corrections_.patches[index]);
  }

 private:
  Accumulators<Columns> totals_{}, step_, corrections_;
};

}  // namespace inferfuse
