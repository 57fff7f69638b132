// Conversions between element types, by the rules of Tensor::cast.
#pragma once

#include "kernels/cuda/device/core.cuh"

namespace inferfuse {

template <class T>
constexpr bool is_signed = T(-1) < T(0);
template <class T>
constexpr T highest = is_signed<T> ? T(~uint64{0} >> (65 - 8 * sizeof(T))) : T(~uint64{0});
template <class T>
constexpr T lowest = is_signed<T> ? T(-highest<T> - 1) : T(0);

__forceinline__ float infinity() { return __int_as_float(0x7f800000); }

/// Adding this rounds a small float to an integer in the low bits, several times as fast as a conversion.
constexpr float rounder = 0x1.8p23f;

template <class To, class From>
__forceinline__ To convert(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_same<From, float16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return convert<To>(wide);
  } else if constexpr (is_same<From, bfloat16>) {
    return convert<To>(__uint_as_float(uint32{x.bits} << 16));
  } else if constexpr (is_same<To, float16> && is_same<From, double>) {
    To narrow;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(narrow.bits) : "d"(x));
    return narrow;
  } else if constexpr (is_same<To, float16>) {
    To narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(x)));
    return narrow;
  } else if constexpr (is_same<To, bfloat16> && is_turing) {
    const uint32 bits = __float_as_uint(float(x));
    return {uint16(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (is_same<To, bfloat16>) {
    To narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(x)));
    return narrow;
  } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool>) {
    if (x != x) return 0;
    return x >= From(highest<To>) ? highest<To> : x <= From(lowest<To>) ? lowest<To> : To(x);
  } else {
    return To(x);
  }
}

/// Rounds two floats to 16 bits each, in one instruction. `low` comes first in memory.
template <class Short>
__forceinline__ uint32 pack_pair(float low, float high) {
  uint32 pair;
  if constexpr (is_turing) {
    pair = convert<Short>(low).bits | uint32{convert<Short>(high).bits} << 16;
  } else if constexpr (is_same<Short, float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// Rounds two floats to even and saturates them to 8 bits each, in one quick instruction. NaN gives 0.
template <class Byte>
__forceinline__ uint16 pack_bytes(float low, float high) {
  const int a = __float2int_rn(high), b = __float2int_rn(low);
  uint32 pair;
  if constexpr (is_signed<Byte>) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;" : "=r"(pair) : "r"(a), "r"(b));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(pair) : "r"(a), "r"(b));
  }
  return pair;
}

template <class Byte, int N>
__forceinline__ Vector<Byte, N> round_to_bytes(const Vector<float, N>& x) {
  if constexpr (N == 1) {
    return {Byte(pack_bytes<Byte>(x[0], x[0]))};
  } else {
    Vector<uint16, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs[i] = pack_bytes<Byte>(x[2 * i], x[2 * i + 1]);
    return bit_cast<Vector<Byte, N>>(pairs);
  }
}

/// An element of a vector of bytes that still lies beside its neighbour.
template <class Byte>
class PairedByte {
 public:
  template <int N>
  __forceinline__ PairedByte(const Vector<Byte, N>& bytes, int index) : place_(index % 2) {
    if constexpr (N == 1) {
      pair_ = uint8(bytes[0]);
    } else {
      pair_ = bit_cast<Vector<uint16, N / 2>>(bytes)[index / 2];
    }
  }

  __forceinline__ operator Byte() const { return Byte(pair_ >> 8 * place_); }

  /// `float(byte) - zero`. A conversion of a byte would take the slow unit of the special functions.
  __forceinline__ float centred(int zero) const {
    // A selector of 8 and more repeats the sign of a byte.
    const uint32 selector = (is_signed<Byte> ? 0x8880 + 0x1110 * place_ : 0x4440) + place_;
    int wide;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(wide) : "r"(pair_), "r"(selector));
    return float(wide) - zero;
  }

 private:
  uint32 pair_;
  int place_;
};

template <class To, class From, int N>
__forceinline__ Vector<To, N> convert(const Vector<From, N>& x) {
  if constexpr (is_short_float<To> && is_same<From, float> && N > 1) {
    Vector<uint32, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs[i] = pack_pair<To>(x[2 * i], x[2 * i + 1]);
    return bit_cast<Vector<To, N>>(pairs);
  } else {
    Vector<To, N> result;
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] = convert<To>(x[i]);
    return result;
  }
}

}  // namespace inferfuse
