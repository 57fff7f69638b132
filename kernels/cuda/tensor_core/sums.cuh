// The main loops. A warpgroup adds one step of the depth after another to its Strips x 64 rows of sums.
//
// `right` holds a step of the weights, as `terms` tiles that add up to them. A step's tiles are free again `lag` calls
// of `add` later, or after `settle`, which must precede `patch`.
#pragma once

#include "kernels/cuda/hopper/patch.cuh"

namespace inferfuse {

/// The tensor cores multiply the operands as they lie in shared memory.
template <class P, int Strips>
class DirectSums {
 public:
  static constexpr int terms = 1;
  static constexpr int lag = 1;

  __forceinline__ void add(const auto& left, int first_row, const auto& right, bool is_first) {
    begin_products();
#pragma unroll
    for (int slice = 0; slice < ceil_div(P::Sources::filled_bytes, wgmma_depth_bytes); ++slice) {
#pragma unroll
      for (int strip = 0; strip < Strips; ++strip) {
        Wgmma<Element, P::tile_columns>::multiply(sums_[strip],
                                                  SharedMatrix(left.row(first_row + strip * wgmma_rows)).slice(slice),
                                                  SharedMatrix(&right[0]).slice(slice), !is_first || slice > 0);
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
  using Element = typename P::Element;
  Accumulators<P::tile_columns, If<sizeof(Element) == 1, int32, float>> sums_[Strips];
};

/// Float32 accuracy from three tf32 products. Each operand is a high part that tf32 holds plus a low part, and only the
/// product of the low parts is dropped. The host has split the weights; the activations are split in registers.
///
/// The tensor cores truncate as they accumulate, which would shrink a long sum. So they sum only one step of the high
/// products, and ordinary additions do the rest.
template <class P, int Strips>
class ThreeProductSums {
 public:
  static_assert(Strips == 1);
  static constexpr int terms = 2;
  static constexpr int lag = 0;

  __forceinline__ void add(const auto& left, int first_row, const auto& right, bool is_first) {
    constexpr int slices = ceil_div(P::Sources::filled_bytes, wgmma_depth_bytes);
    const int row = first_row + warp_index() % warpgroup_warps * patch_size;
    Vector<uint32, 4> high[slices], low[slices];
#pragma unroll
    for (int slice = 0; slice < slices; ++slice) {
      // Moved as pairs of 16 bits, floats land where a tf32 product wants them. It ignores their lowest 13 bits.
      high[slice] = bit_cast<Vector<uint32, 4>>(read_patch<float16>(patch_address(left, row, slice * patch_size)));
#pragma unroll
      for (int i = 0; i < 4; ++i) low[slice][i] = low_part(high[slice][i]);
    }

    using Product = Wgmma<float, P::tile_columns>;
    const SharedMatrix right_high(&right[0]), right_low(&right[1]);
    begin_products();
#pragma unroll
    for (int slice = 0; slice < slices; ++slice)
      Product::multiply(step_, high[slice], right_high.slice(slice), slice > 0);
#pragma unroll
    for (int slice = 0; slice < slices; ++slice) {
      Product::multiply(corrections_, low[slice], right_high.slice(slice), !is_first || slice > 0);
      Product::multiply(corrections_, high[slice], right_low.slice(slice), true);
    }
    commit_products();
    wait_for_products();
    step_.pin();
    corrections_.pin();
#pragma unroll
    for (int i = 0; i < P::tile_columns / 2; ++i) totals_.patches[i / 8][i % 8] += step_.patches[i / 8][i % 8];
  }

  __forceinline__ void settle() {}

  __forceinline__ Patch<float> patch(int /*strip*/, int index) const {
    Patch<float> sums = totals_.patches[index];
    // An infinite operand has NaN for a low part.
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] += fabsf(sums[i]) < infinity() ? corrections_.patches[index][i] : 0;
    return sums;
  }

 private:
  /// What the lowest 13 bits are worth, with half of tf32's last place added so that truncation rounds it.
  static __forceinline__ uint32 low_part(uint32 bits) {
    return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & ~0x1fff)) + 0x1000;
  }

  Accumulators<P::tile_columns> totals_{}, step_, corrections_;
};

}  // namespace inferfuse
