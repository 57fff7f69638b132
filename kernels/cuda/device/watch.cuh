// Noticing that a float32 value did not fit float16. Access::store and WarpEpilogue do it for every kernel that stores
// through them. A kernel that keeps other values on chip in 16 bits passes them to `watch`, but never its padding.
//
// The host defines the macro only for the launches that must watch: see runtime/backends/cuda/watch.h.
#pragma once

#include "kernels/cuda/device/convert.cuh"

namespace inferfuse {

enum class Watch { nothing, infinity, infinity_or_nan };

#ifdef WATCH
constexpr Watch watched = Watch::WATCH;
#else
constexpr Watch watched = Watch::nothing;
#endif

template <class T>
constexpr bool is_watched = watched != Watch::nothing && is_same<T, float16>;

/// A predicated store, since a branch would keep the compiler from overlapping the work on its two sides.
__forceinline__ void raise_if(bool condition, int& flag) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.u32 [%1], 1; }" ::"r"(uint32(condition)),
               "l"(__cvta_generic_to_global(&flag)));
}

/// Looks at any number of rounded values, for one instruction a pair, and reports once.
class Watcher {
 public:
  template <class T, int N>
  __forceinline__ void add(const Vector<T, N>& values) {
    if constexpr (is_watched<T> && N == 1) {
      // Widened with zeros, it would keep whatever CUDA 13.0's assembler finds in the upper half of its register.
      add_pair(bit_cast<uint32>(splat<2>(values[0])));
    } else if constexpr (is_watched<T>) {
      const auto pairs = bit_cast<Vector<uint32, N / 2>>(values);
#pragma unroll
      for (int i = 0; i < N / 2; ++i) add_pair(pairs[i]);
    }
  }

  /// T is the type of the values. They raise no alarm if they are padding.
  template <class T>
  __forceinline__ void report(const auto& arguments, bool is_padding = false) const {
    // Only an exponent of all ones carries into the sign.
    const bool has_seen = watched == Watch::infinity ? (seen_ + 0x04000400) & 0x80008000 : seen_;
    if constexpr (is_watched<T>) raise_if(has_seen && !is_padding, arguments.flags().alarm);
  }

 private:
  __forceinline__ void add_pair(uint32 pair) {
    if constexpr (watched == Watch::infinity && is_turing) {
      if ((pair & 0x7fff) == 0x7c00 || (pair >> 16 & 0x7fff) == 0x7c00) seen_ = 0x7c00;
    } else if constexpr (watched == Watch::infinity) {
      // The maximum ignores NaN.
      asm("{ .reg .b32 size; abs.f16x2 size, %1; max.f16x2 %0, %0, size; }" : "+r"(seen_) : "r"(pair));
    } else {
      // Zero times a number, added to +0, is +0. Zero times anything else is NaN.
      asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(seen_) : "r"(pair), "r"(0));
    }
  }

  uint32 seen_ = 0;
};

template <class T, int N>
__forceinline__ void watch(const auto& arguments, const Vector<T, N>& values) {
  Watcher watcher;
  watcher.add(values);
  watcher.report<T>(arguments);
}

/// Converts and watches.
template <class To, class From, int N>
__forceinline__ Vector<To, N> narrow(const auto& arguments, const Vector<From, N>& values) {
  const Vector<To, N> rounded = convert<To>(values);
  watch(arguments, rounded);
  return rounded;
}

}  // namespace inferfuse
