#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/primitives.cuh"

namespace inferfuse {

/// What happens to a kernel's results: `Formula::apply(result, operands...)` is stored through OutputAccess.
template <class Formula, class OutputAccess, class... OperandAccesses>
struct Epilogue {
  using Output = OutputAccess;
  using Operands = List<OperandAccesses...>;

  template <class T, int N, class... Ts>
  static __forceinline__ auto apply(const Vector<T, N>& results, const Vector<Ts, N>&... operands) {
    Vector<decltype(Formula::apply(results[0], operands[0]...)), N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = Formula::apply(results[i], operands[i]...);
    return values;
  }

  /// Loads the operands of N columns and applies the formula.
  template <class T, int N>
  static __forceinline__ auto evaluate(const auto& arguments, int row, int column, const Vector<T, N>& results) {
    return apply(results, OperandAccesses::template load<N>(arguments, row, column)...);
  }

  /// Loads the operands now, and returns the function that applies the formula later.
  template <int N>
  static __forceinline__ auto prepare(const auto& arguments, int row, int column) {
    return [](const auto&... operands) {
      return [=](const auto& results) { return apply(results, operands...); };
    }(OperandAccesses::template load<N>(arguments, row, column)...);
  }

  template <class T, int N>
  static __forceinline__ void finish(const auto& arguments, int row, int column, const Vector<T, N>& results) {
    Output::store(arguments, row, column, evaluate(arguments, row, column, results));
  }

  /// Starts fetching the constant operands of one column, so that `finish` finds them in the cache.
  static __forceinline__ void prefetch_constants(const auto& arguments, int column) {
    (OperandAccesses::prefetch_if_constant(arguments, column), ...);
  }
};

}  // namespace inferfuse
