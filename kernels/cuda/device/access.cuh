// Every kernel sees every tensor as a matrix. The host decides which axes make the rows and which the columns, and
// describes their strides in types, so that the address arithmetic folds at compile time unless they are Given.
#pragma once

#include "kernels/cuda/device/given.cuh"
#include "kernels/cuda/device/watch.cuh"

namespace inferfuse {

/// Into the L2 cache.
__forceinline__ void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

template <auto Size, auto Stride>
struct Axis {
  static constexpr auto size = Size;
  static constexpr auto stride = Stride;
};

/// Turns a row-major position among some axes, listed innermost first, into an offset in elements.
template <class Inner, class... Outer>
struct Strided {
  /// Whether every position has the same offset.
  static constexpr bool is_uniform = known_equal<Inner::stride, 0> && sizeof...(Outer) == 0;
  static constexpr auto inner_stride = Inner::stride;

  static __forceinline__ int offset(uint32 position) {
    if constexpr (sizeof...(Outer) == 0) {
      return int(position) * Inner::stride;
    } else {
      return int(position % Inner::size) * Inner::stride + Strided<Outer...>::offset(position / Inner::size);
    }
  }
};

/// A tensor of Ts behind pointer number Slot. A run of up to Run columns, a power of two, that starts at a multiple of
/// its length is contiguous and aligned.
template <class T, int Slot, class RowAxes, class ColumnAxes, int Run, bool IsConstant>
struct Access {
  using Stored = T;
  using Rows = RowAxes;
  using Columns = ColumnAxes;
  static constexpr bool is_constant = IsConstant;

  static __forceinline__ const T* start(const auto& arguments) {
    return static_cast<const T*>(arguments.pointer(Slot));
  }

  static __forceinline__ const T* address(const auto& arguments, int row, int column) {
    return start(arguments) + Rows::offset(row) + Columns::offset(column);
  }

  /// N columns from `column`, a multiple of N, on. All must exist.
  template <int N>
  static __forceinline__ Vector<T, N> load_stored(const auto& arguments, int row, int column) {
    constexpr int run = smaller(N, Run);
    const T* start = static_cast<const T*>(arguments.pointer(Slot)) + Rows::offset(row);
    Vector<Word<run>, N / run> runs;
#pragma unroll
    for (int i = 0; i < N / run; ++i)
      runs[i] = *reinterpret_cast<const Word<run>*>(start + Columns::offset(column + i * run));
    return bit_cast<Vector<T, N>>(runs);
  }

  template <int N>
  static __forceinline__ Vector<Wide<T>, N> load(const auto& arguments, int row, int column) {
    return convert<Wide<T>>(load_stored<N>(arguments, row, column));
  }

  template <class From, int N>
  static __forceinline__ void store(const auto& arguments, int row, int column, const Vector<From, N>& values) {
    constexpr int run = smaller(N, Run);
    T* start = static_cast<T*>(arguments.pointer(Slot)) + Rows::offset(row);
    const auto runs = bit_cast<Vector<Word<run>, N / run>>(narrow<T>(arguments, values));
#pragma unroll
    for (int i = 0; i < N / run; ++i)
      *reinterpret_cast<Word<run>*>(start + Columns::offset(column + i * run)) = runs[i];
  }

  /// Brings a column of a constant that is the same in every row into the L2 cache.
  static __forceinline__ void prefetch_if_constant(const auto& arguments, int column) {
    if constexpr (IsConstant && Rows::is_uniform) prefetch_line(start(arguments) + Columns::offset(column));
  }

 private:
  /// N elements as a type that one instruction moves.
  template <int N, int Bytes = N * sizeof(T)>
  using Word = If<Bytes == 16, uint4, If<Bytes == 8, uint2, If<Bytes == 4, uint32, If<Bytes == 2, uint16, uint8>>>>;
};

}  // namespace inferfuse
