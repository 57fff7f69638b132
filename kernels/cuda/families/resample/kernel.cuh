// Resampling along any axes at once. Threads follow the output's memory, whose innermost axis makes the columns.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"

namespace inferfuse {

template <auto Size>
struct PlainAxis {
  static constexpr auto input = Size;
  static constexpr auto output = Size;
  static constexpr int taps = 1;

  static __forceinline__ int source(const auto& /*arguments*/, int position, int /*tap*/) { return position; }
};

/// Indices and Weights are [position, tap]. With one tap, Weights is not read.
template <auto Input, auto Output, int Taps, class Indices, class Weights>
struct TabledAxis {
  static constexpr auto input = Input;
  static constexpr auto output = Output;
  static constexpr int taps = Taps;

  static __forceinline__ int source(const auto& arguments, int position, int tap) {
    // A table that follows the sizes is an input, and whatever an input holds must not lead outside a tensor.
    return smaller(larger(Indices::template load<1>(arguments, position, tap)[0], 0), Input - 1);
  }
  static __forceinline__ auto weight(const auto& arguments, int position, int tap) {
    return Weights::template load<1>(arguments, position, tap)[0];
  }
};

template <class P>
struct ResampleKernel {
  using T = Wide<typename P::Input::Stored>;
  using Values = Vector<T, P::vector>;
  using Columns = typename P::Columns;

  /// The weighted sum of `load(source)` over the taps of one position along A.
  template <class A>
  static __forceinline__ auto blend(const auto& arguments, int position, const auto& load) {
    auto sums = load(A::source(arguments, position, 0));
    if constexpr (A::taps > 1) {
      constexpr int count = sizeof sums / sizeof(T);
#pragma unroll
      for (int i = 0; i < count; ++i) sums[i] *= A::weight(arguments, position, 0);
#pragma unroll 4
      for (int tap = 1; tap < A::taps; ++tap) {
        const auto values = load(A::source(arguments, position, tap));
#pragma unroll
        for (int i = 0; i < count; ++i) sums[i] += values[i] * A::weight(arguments, position, tap);
      }
    }
    return sums;
  }

  /// With no outer axis left, `source` is a row of the input.
  static __forceinline__ Values sample(const auto& arguments, uint32 /*row*/, int column, int source, int /*scale*/,
                                       List<>) {
    if constexpr (P::keeps_columns) {
      return P::Input::template load<P::vector>(arguments, source, column);
    } else {
      Values values;
#pragma unroll
      for (int i = 0; i < P::vector; ++i)
        values[i] = blend<Columns>(arguments, smaller(column + i * P::vectors_per_row, Columns::output - 1),
                                   [&](int at) { return P::Input::template load<1>(arguments, source, at); })[0];
      return values;
    }
  }

  /// Takes the innermost axis off `row`. A step along it is `scale` rows of the input.
  template <class Inner, class... Outer>
  static __forceinline__ Values sample(const auto& arguments, uint32 row, int column, int source, int scale,
                                       List<Inner, Outer...>) {
    return blend<Inner>(arguments, sizeof...(Outer) > 0 ? row % Inner::output : row, [&](int at) {
      return sample(arguments, row / Inner::output, column, source + at * scale, scale * Inner::input,
                    List<Outer...>{});
    });
  }

  static __forceinline__ void run(const auto& arguments) {
    const uint32 block = arguments.backwards ? P::blocks - 1 - blockIdx.x : blockIdx.x;
    const uint32 thread = block * P::threads + threadIdx.x;
    const uint32 row = thread / P::vectors_per_row;
    // Columns with taps of their own are dealt out in turns, so that neighbouring threads read neighbouring taps.
    const int column = thread % P::vectors_per_row * (P::keeps_columns ? P::vector : 1);
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (row >= P::rows) return;
    const Values values = sample(arguments, row, column, 0, 1, typename P::OuterAxes{});
    if constexpr (P::keeps_columns) {
      P::Epilogue::finish(arguments, row, column, values);
    } else {
#pragma unroll
      for (int i = 0; i < P::vector; ++i) {
        const int own = column + i * P::vectors_per_row;
        if (own < Columns::output) P::Epilogue::finish(arguments, row, own, splat<1>(values[i]));
      }
    }
  }
};

}  // namespace inferfuse
