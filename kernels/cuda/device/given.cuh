// Free sizes, which a kernel takes as arguments. The host writes a Given where it would write a number, so one
// skeleton serves both kinds of kernel. It must only keep such sizes out of constant expressions.
#pragma once

#include "kernels/cuda/device/core.cuh"

namespace inferfuse {

template <class T>
concept Position = is_same<T, int> || is_same<T, uint32>;

/// The size that starts at number Slot of the kernel's `sizes`. toolkit/driver_gpu.cpp lays them out.
template <int Slot>
struct Given {
  __forceinline__ operator int() const { return word<0>(); }

  /// A multiplication and a shift, for positions from 0 up to 2^31.
  template <Position T>
  friend __forceinline__ T operator/(T position, Given /*size*/) {
    return (__umulhi(position, word<1>()) + uint32(position)) >> word<2>();
  }
  template <Position T>
  friend __forceinline__ T operator%(T position, Given size) {
    return position - position / size * int(size);
  }

 private:
  /// Reading the kernel's parameter by its name spares every function a reference to it. They are all inlined.
  template <int Index>
  static __forceinline__ uint32 word() {
    uint32 value = 0;
#ifdef SIZES_PARAMETER
    asm("ld.param.u32 %0, [" SIZES_PARAMETER "+%1];" : "=r"(value) : "n"(SIZES_OFFSET + 4 * (Slot + Index)));
#endif
    return value;
  }
};

// What is known of a size at compile time.

template <auto Size>
constexpr bool is_given = true;
template <int Size>
constexpr bool is_given<Size> = false;

template <auto Size, int Value>
constexpr bool known_equal = false;
template <int Value>
constexpr bool known_equal<Value, Value> = true;

template <auto Size, int Unit>
constexpr bool known_multiple = false;
template <int Size, int Unit>
constexpr bool known_multiple<Size, Unit> = Size % Unit == 0;

/// The size, if it is known to be no more than Limit; otherwise Limit.
template <auto Size, int Limit>
constexpr int known_at_most = Limit;
template <int Size, int Limit>
constexpr int known_at_most<Size, Limit> = smaller(Size, Limit);

}  // namespace inferfuse
