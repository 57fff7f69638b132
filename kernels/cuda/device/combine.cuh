// The ways to combine many elements into one, for reductions and pools.
#pragma once

#include "kernels/cuda/device/primitives.cuh"

namespace inferfuse {

struct Sum {
  template <class T>
  static __forceinline__ T identity() {
    return 0;
  }
  static __forceinline__ auto combine(auto a, auto b) { return primitive::add(a, b); }
};

struct Product {
  template <class T>
  static __forceinline__ T identity() {
    return 1;
  }
  static __forceinline__ auto combine(auto a, auto b) { return primitive::mul(a, b); }
};

struct Maximum {
  template <class T>
  static __forceinline__ T identity() {
    if constexpr (is_float<T>) {
      return -infinity();
    } else {
      return lowest<T>;
    }
  }
  static __forceinline__ auto combine(auto a, auto b) { return primitive::max(a, b); }
};

/// Ignores NaN.
struct MaximumNumber : Maximum {
  static __forceinline__ float combine(float a, float b) { return fmaxf(a, b); }
};

struct Minimum {
  template <class T>
  static __forceinline__ T identity() {
    if constexpr (is_float<T>) {
      return infinity();
    } else {
      return highest<T>;
    }
  }
  static __forceinline__ auto combine(auto a, auto b) { return primitive::min(a, b); }
};

template <class How, class T, int N>
__forceinline__ void combine_into(Vector<T, N>& totals, const Vector<T, N>& values) {
#pragma unroll
  for (int i = 0; i < N; ++i) totals[i] = How::combine(totals[i], values[i]);
}

/// Of four pairs of bytes. Hopper has no instruction for that, but the larger 16 bits have the larger high byte.
template <class T>
__forceinline__ uint32 byte_maximum(uint32 a, uint32 b) {
  const auto of_halves = [](uint32 x, uint32 y) { return is_signed<T> ? __vmaxs2(x, y) : __vmaxu2(x, y); };
  return __byte_perm(of_halves(a, b), of_halves(a << 8, b << 8), 0x3715);
}

/// The elementwise maximum of 16 bytes, without widening them.
template <class T, int N>
__forceinline__ Vector<T, N> stored_maximum(Vector<T, N> a, const Vector<T, N>& b) {
  if constexpr (is_short_float<T> && is_turing) {
#pragma unroll
    for (int i = 0; i < N; ++i) a[i] = convert<T>(primitive::max(convert<float>(a[i]), convert<float>(b[i])));
    return a;
  } else if constexpr (is_short_float<T>) {
    auto x = bit_cast<Vector<uint32, N / 2>>(a);
    const auto y = bit_cast<Vector<uint32, N / 2>>(b);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      if constexpr (is_same<T, float16>) {
        asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(x[i]) : "r"(y[i]));
      } else {
        asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(x[i]) : "r"(y[i]));
      }
    }
    return bit_cast<Vector<T, N>>(x);
  } else if constexpr (sizeof(T) == 1) {
    auto x = bit_cast<Vector<uint32, N / 4>>(a);
    const auto y = bit_cast<Vector<uint32, N / 4>>(b);
#pragma unroll
    for (int i = 0; i < N / 4; ++i) x[i] = byte_maximum<T>(x[i], y[i]);
    return bit_cast<Vector<T, N>>(x);
  } else {
    combine_into<Maximum>(a, b);
    return a;
  }
}

}  // namespace inferfuse
