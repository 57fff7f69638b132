// Softmax and norms. The axes that they work over are the columns, and a team of threads shares each row.
#pragma once

#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/epilogue.cuh"

namespace inferfuse {

/// One thread's part of a row. A short part stays in registers; a long one is read again by each pass.
template <class P>
class RowPart {
 public:
  using T = Wide<typename P::Input::Stored>;
  using Values = Vector<T, P::vector>;

  __forceinline__ explicit RowPart(const auto& arguments) {
    let_next_kernel_start();
    if (first_column() < P::columns) P::Epilogue::prefetch_constants(arguments, first_column());
    wait_for_earlier_kernels();
    if constexpr (held) {
      for_each_column([&](int piece, int column) { pieces_[piece] = load(arguments, column); });
    }
  }

  /// Combines `term` of every element of the row, and gives the result to the whole team.
  template <class How>
  __forceinline__ T reduce(const auto& arguments, const auto& term) const {
    T total = How::template identity<T>();
    for_each_column([&](int piece, int column) {
      const Values values = held ? pieces_[piece] : load(arguments, column);
#pragma unroll
      for (int i = 0; i < P::vector; ++i) total = How::combine(total, term(values[i]));
    });
#pragma unroll
    for (int distance = smaller(P::team, warp_size) / 2; distance > 0; distance /= 2) {
      total = How::combine(total, __shfl_xor_sync(whole_warp, total, distance));
    }
    if constexpr (P::team > warp_size) {
      static_assert(P::team == P::threads);
      __shared__ T warp_totals[P::team / warp_size];
      __syncthreads();
      if (threadIdx.x % warp_size == 0) warp_totals[threadIdx.x / warp_size] = total;
      __syncthreads();
      total = How::template identity<T>();
      for (const T warp_total : warp_totals) total = How::combine(total, warp_total);
    }
    return total;
  }

  /// Sends `result` of every element through the epilogue.
  __forceinline__ void finish(const auto& arguments, const auto& result) const {
    for_each_column([&](int piece, int column) {
      Values values = held ? pieces_[piece] : load(arguments, column);
#pragma unroll
      for (int i = 0; i < P::vector; ++i) values[i] = result(values[i]);
      P::Epilogue::finish(arguments, row(), column, values);
    });
  }

 private:
  static constexpr int pieces = ceil_div(P::columns, P::team* P::vector);
  static constexpr bool held = pieces * P::vector <= 64;

  static __forceinline__ int row() { return blockIdx.x * (P::threads / P::team) + threadIdx.x / P::team; }
  static __forceinline__ int first_column() { return threadIdx.x % P::team * P::vector; }
  static __forceinline__ Values load(const auto& arguments, int column) {
    return P::Input::template load<P::vector>(arguments, row(), column);
  }

  static __forceinline__ void for_each_column(const auto& visit) {
#pragma unroll(held ? pieces : 4)
    for (int piece = 0; piece < pieces; ++piece) {
      const int column = first_column() + piece * P::team * P::vector;
      if (row() < P::rows && column < P::columns) visit(held ? piece : 0, column);
    }
  }

  Values pieces_[held ? pieces : 1];
};

template <class P>
struct SoftmaxKernel {
  static __forceinline__ void run(const auto& arguments) {
    const RowPart<P> row(arguments);
    const auto peak = row.template reduce<Maximum>(arguments, [](auto x) { return x; });
    const auto total = row.template reduce<Sum>(arguments, [&](auto x) { return exp(x - peak); });
    const auto scale = P::logarithm ? log(total) : 1 / total;
    row.finish(arguments, [&](auto x) { return P::logarithm ? x - peak - scale : exp(x - peak) * scale; });
  }
};

template <class P>
struct NormKernel {
  static __forceinline__ void run(const auto& arguments) {
    const RowPart<P> row(arguments);
    // Two passes, because E[x^2] - E[x]^2 cancels when the mean is large.
    const auto mean = P::centre ? row.template reduce<Sum>(arguments, [](auto x) { return x; }) / P::columns : 0;
    const auto squares = row.template reduce<Sum>(arguments, [&](auto x) { return (x - mean) * (x - mean); });
    const auto scale = rsqrt(squares / P::columns + P::epsilon);
    row.finish(arguments, [&](auto x) { return (x - mean) * scale; });
  }
};

}  // namespace inferfuse
