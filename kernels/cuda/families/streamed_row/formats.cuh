// The weights of some Columns in shared memory. A unit is as many adjacent weights of a column as one lane loads.
#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/hopper/tma.cuh"

namespace inferfuse {

/// Starts copying `count` rows of the matrix behind the Access type A, which has no gaps.
template <class A, class Row>
__forceinline__ void stream_rows(const auto& arguments, Row* rows, int first, int count, Barrier& arrival) {
  load_bytes_once(rows, A::address(arguments, first, 0), count * sizeof(Row), arrival);
}

/// In place of a barrier: the rows go no further than the L2 cache.
struct CacheOnly {};

template <class A, class Row>
__forceinline__ void stream_rows(const auto& arguments, Row* /*rows*/, int first, int count, CacheOnly /*arrival*/) {
  prefetch_bytes(A::address(arguments, first, 0), count * sizeof(Row));
}

template <class P, int Columns>
struct PlainWeights {
  /// What a lane keeps of the row for a unit.
  using Left = Vector<float, P::unit>;

  Vector<typename P::Right::Stored, P::unit> units[Columns][P::depth / P::unit];

  static __forceinline__ Left ready(const Left& numbers) { return numbers; }

  /// Starts copying the columns from `first` on of the weights that W names, to the places from `place` on.
  template <class W>
  __forceinline__ void load(const auto& arguments, int place, int first, int count, auto&& arrival) {
    stream_rows<typename W::Right>(arguments, units + place, first, count, arrival);
  }

  __forceinline__ float multiply_add(int column, int unit, const Left& left, float sum) const {
    const auto right = convert<float>(
        bit_cast<Vector<typename P::Right::Stored, P::unit>>(reinterpret_cast<const uint4&>(units[column][unit])));
    float part = 0;
#pragma unroll
    for (int i = 0; i < P::unit; ++i) part += left[i] * right[i];
    return sum + part;
  }
};

/// Adds the products of four signed 16-bit numbers with four unsigned bytes.
__forceinline__ int dot_add(const uint32 (&shorts)[2], uint32 bytes, int sum) {
  asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(shorts[0]), "r"(bytes));
  asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(shorts[1]), "r"(bytes));
  return sum;
}

/// Adds the products of four unsigned bytes with four others.
__forceinline__ int dot_add(uint32 left, uint32 right, int sum) {
  asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
  return sum;
}

/// Codes are multiplied as integers, several by each instruction. For that a unit of the row becomes multiples of one
/// step, 23 bits wide, which are split into their upper 16 and their lower 8.
template <class P, int Columns>
struct PackedWeights {
  static constexpr int words = P::unit * P::bits / 32;
  /// A byte has so many codes. Masking a word leaves one of each byte.
  static constexpr int layers = 8 / P::bits;

  struct Left {
    /// In the order of the bytes that each mask leaves.
    struct {
      uint32 upper[2], lower;
    } quads[words][layers];
    float step;
    /// In steps, for the zero point.
    float total;
  };

  static constexpr int blocks = P::depth / P::block;

  Vector<uint32, P::unit * P::bits / 32> codes[Columns][P::depth / P::unit];
  /// The scales, and then any zero points.
  typename P::Scales::Stored factors[P::has_zeros ? 2 : 1][Columns][blocks];

  static __forceinline__ Left ready(const Vector<float, P::unit>& numbers) {
    float peaks[4] = {0x1p-100f, 0, 0, 0}, totals[4] = {};
#pragma unroll
    for (int i = 0; i < P::unit; ++i) {
      peaks[i % 4] = fmaxf(peaks[i % 4], fabsf(numbers[i]));
      totals[i % 4] += numbers[i];
    }
    // A power of two, so that nothing else is rounded.
    const uint32 exponent = bit_cast<uint32>(fmaxf(fmaxf(peaks[0], peaks[1]), fmaxf(peaks[2], peaks[3]))) & 0x7f800000;
    const float steps_in_one = bit_cast<float>((uint32{254 + 21} << 23) - exponent);
    Left left;
    left.step = bit_cast<float>(exponent - (21 << 23));
    // The integers lose a NaN or an infinity, so this becomes NaN for either.
    const float total = totals[0] + totals[1] + (totals[2] + totals[3]);
    left.total = fmaf(total, steps_in_one, total - total);
#pragma unroll
    for (int quad = 0; quad < words * layers; ++quad) {
      uint32 steps[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        constexpr float rounder = 0x1.8p23f;
        const float number = numbers[(quad / layers * 4 + i) * layers + quad % layers];
        steps[i] = bit_cast<uint32>(fmaf(number, steps_in_one, rounder)) - 0x4b400000;
      }
      left.quads[quad / layers][quad % layers] = {
          {__byte_perm(steps[0], steps[1], 0x6521), __byte_perm(steps[2], steps[3], 0x6521)},
          __byte_perm(__byte_perm(steps[0], steps[1], 0x40), __byte_perm(steps[2], steps[3], 0x40), 0x5410)};
    }
    return left;
  }

  template <class W>
  __forceinline__ void load(const auto& arguments, int place, int first, int count, auto&& arrival) {
    stream_rows<typename W::Codes>(arguments, codes + place, first, count, arrival);
    stream_rows<typename W::Scales>(arguments, factors[0] + place, first, count, arrival);
    if constexpr (P::has_zeros) stream_rows<typename W::Zeros>(arguments, factors[1] + place, first, count, arrival);
  }

  __forceinline__ float multiply_add(int column, uint32 unit, const Left& left, float sum) const {
    const auto all = codes[column][unit];
    int upper = 0, lower = 0;
#pragma unroll
    for (int layer = 0; layer < layers; ++layer) {
      int high = 0, low = 0;
#pragma unroll
      for (int word = 0; word < words; ++word) {
        const uint32 bytes = all[word] & ((1u << P::bits) - 1 << layer * P::bits) * 0x01010101u;
        const auto& quad = left.quads[word][layer];
        high = dot_add(quad.upper, bytes, high);
        low = dot_add(quad.lower, bytes, low);
      }
      upper += high >> layer * P::bits;
      lower += low >> layer * P::bits;
    }
    const uint32 block = unit / (P::block / P::unit);
    const float zero = P::has_zeros ? convert<float>(factors[P::has_zeros][column][block]) : 1 << (P::bits - 1);
    const float steps = fmaf(float(upper), 256, fmaf(-zero, left.total, float(lower)));
    return fmaf(steps * left.step, convert<float>(factors[0][column][block]), sum);
  }
};

}  // namespace inferfuse
