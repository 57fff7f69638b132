// A warp's products. Operands are patches of 16 lines by 32 bytes of the depth, as `read_patch` leaves them.
#pragma once

#include "kernels/cuda/device/float_parts.cuh"
#include "kernels/cuda/device/tile.cuh"

namespace inferfuse {

using Fragment = Vector<uint32, 4>;

#if __CUDA_ARCH__ >= 800

#define MMA(types, c)                                                                              \
  asm("mma.sync.aligned." types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : c(sums[4 * half]), c(sums[4 * half + 1]), c(sums[4 * half + 2]), c(sums[4 * half + 3])     \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[half]), "r"(right[half + 2]))

/// Adds `left` times `right` transposed. Floats are read as tf32, and with 8 bits the right is signed.
template <class Element, class Sum>
__forceinline__ void multiply_add(Patch<Sum>& sums, const Fragment& left, const Fragment& right) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if constexpr (is_same<Element, float16>) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    if constexpr (is_same<Element, bfloat16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    if constexpr (is_same<Element, float>) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
    if constexpr (is_same<Element, int8>) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    if constexpr (is_same<Element, uint8>) MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  }
}

#else

#define MMA(types)                                                                 \
  asm("mma.sync.aligned.m8n8k16.row.col." types " {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(sums[4 * half + 2 * lower]), "+r"(sums[4 * half + 2 * lower + 1])     \
      : "r"(left[2 * part + lower]), "r"(right[2 * part + half]))

/// Turing's products are half as deep, and for 8 bits they have half the rows.
template <class Element, class Sum>
__forceinline__ void multiply_add(Patch<Sum>& sums, const Fragment& left, const Fragment& right) {
  static_assert(is_same<Element, float16> || sizeof(Element) == 1);
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const int half = step % 2, part = step / 2;
    if constexpr (is_same<Element, float16>) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(sums[4 * half]), "+f"(sums[4 * half + 1]), "+f"(sums[4 * half + 2]), "+f"(sums[4 * half + 3])
          : "r"(left[2 * part]), "r"(left[2 * part + 1]), "r"(right[2 * part + half]));
    }
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      if constexpr (is_same<Element, int8>) MMA("s32.s8.s8.s32");
      if constexpr (is_same<Element, uint8>) MMA("s32.u8.s8.s32");
    }
  }
}

#endif
#undef MMA

/// One patch of sums from one product of the operands. `left` and `right` make an operand ready for `add`.
template <class Element>
struct DirectPatch {
  using Sum = If<sizeof(Element) == 1, int32, float>;

  static __forceinline__ Fragment left(Fragment operand) {
    if constexpr (is_same<Element, float>) {
#pragma unroll
      for (int i = 0; i < 4; ++i) operand[i] = round_to_tf32(operand[i]);
    }
    return operand;
  }
  static __forceinline__ Fragment right(Fragment operand) { return left(operand); }

  __forceinline__ void add(const Fragment& a, const Fragment& b) { multiply_add<Element>(sums_, a, b); }
  __forceinline__ Patch<Sum> total() const { return sums_; }

 private:
  Patch<Sum> sums_{};
};

/// Likewise with float32's accuracy, from three products. float_parts.cuh explains it.
struct ThreeProductPatch {
  using Sum = float;
  struct Parts {
    Fragment high, low;
  };

  static __forceinline__ Parts left(const Fragment& operand) { return split(operand, operand); }
  /// If both high parts were truncated, the dropped product would always have the sign of the whole.
  static __forceinline__ Parts right(const Fragment& operand) {
    return split(operand, DirectPatch<float>::left(operand));
  }

  /// Only a template is left uncompiled on Turing, which has no tf32.
  template <class Element = float>
  __forceinline__ void add(const Parts& a, const Parts& b) {
    Patch<float> step{};
    multiply_add<Element>(step, a.high, b.high);
    multiply_add<Element>(corrections_, a.low, b.high);
    multiply_add<Element>(corrections_, a.high, b.low);
#pragma unroll
    for (int i = 0; i < 8; ++i) totals_[i] += step[i];
  }

  __forceinline__ Patch<float> total() const { return corrected(totals_, corrections_); }

 private:
  static __forceinline__ Parts split(const Fragment& whole, const Fragment& high) {
    Parts parts{high};
#pragma unroll
    for (int i = 0; i < 4; ++i) parts.low[i] = low_part(whole[i], high[i]);
    return parts;
  }

  Patch<float> totals_{}, corrections_{};
};

}  // namespace inferfuse
