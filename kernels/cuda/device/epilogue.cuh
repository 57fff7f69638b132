#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/primitives.cuh"

namespace inferfuse {

/// N columns of an operand: in registers if it is a constant that is the same in every row, else loaded at each use.
template <class A, int N>
class HeldOperand {
 public:
  __forceinline__ void hold(const auto& arguments, int column) {
    if constexpr (is_held) values_ = A::template load<N>(arguments, 0, column);
  }

  __forceinline__ auto get(const auto& arguments, int row, int column) const {
    return is_held ? values_ : A::template load<N>(arguments, row, column);
  }

 private:
  static constexpr bool is_held = A::is_constant && A::Rows::is_uniform;
  Vector<Wide<typename A::Stored>, N> values_;
};

/// In place of an output's Access: results of type T that the kernel keeps to itself.
template <class T>
struct OnChip {
  using Stored = T;

  static __forceinline__ void store(const auto& /*arguments*/, int /*row*/, int /*column*/, const auto& /*values*/) {}
};

template <class A>
constexpr bool is_on_chip = false;
template <class T>
constexpr bool is_on_chip<OnChip<T>> = true;

/// What happens to a kernel's results: `Formula::apply(result, operands...)` is stored through OutputAccess.
/// A formula that ends by quantising names the `Byte`, and leaves its last rounding to be done in pairs. It gets its
/// 8-bit operands in pairs too.
template <class Formula, class OutputAccess, class... OperandAccesses>
struct Epilogue {
  using Output = OutputAccess;
  using Operands = List<OperandAccesses...>;

  static constexpr bool rounds_to_bytes = requires { typename Formula::Byte; };

  template <class T, int N>
  static __forceinline__ auto element(const Vector<T, N>& operand, int index) {
    if constexpr (rounds_to_bytes && (is_same<T, int8> || is_same<T, uint8>)) {
      return PairedByte<T>(operand, index);
    } else {
      return operand[index];
    }
  }

  template <class T, int N, class... Ts>
  static __forceinline__ auto unrounded(const Vector<T, N>& results, const Vector<Ts, N>&... operands) {
    Vector<decltype(Formula::apply(element(results, 0), element(operands, 0)...)), N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = Formula::apply(element(results, i), element(operands, i)...);
    return values;
  }

  static __forceinline__ auto rounded(const auto& values) {
    if constexpr (rounds_to_bytes) {
      return round_to_bytes<typename Formula::Byte>(values);
    } else {
      return values;
    }
  }

  template <class T, int N, class... Ts>
  static __forceinline__ auto apply(const Vector<T, N>& results, const Vector<Ts, N>&... operands) {
    return rounded(unrounded(results, operands...));
  }

  /// Loads the operands of N columns and applies the formula.
  template <class T, int N>
  static __forceinline__ auto evaluate(const auto& arguments, int row, int column, const Vector<T, N>& results) {
    return apply(results, OperandAccesses::template load<N>(arguments, row, column)...);
  }

  /// `evaluate` for N fixed columns of many rows. Constants that are the same in every row are loaded once.
  template <int N>
  class ForColumns : HeldOperand<OperandAccesses, N>... {
   public:
    /// May come before the wait for earlier kernels.
    __forceinline__ void hold(const auto& arguments, int column) {
      column_ = column;
      (HeldOperand<OperandAccesses, N>::hold(arguments, column), ...);
    }

    __forceinline__ auto evaluate_unrounded(const auto& arguments, int row, const auto& results) const {
      return unrounded(results, HeldOperand<OperandAccesses, N>::get(arguments, row, column_)...);
    }

    __forceinline__ auto evaluate(const auto& arguments, int row, const auto& results) const {
      return rounded(evaluate_unrounded(arguments, row, results));
    }

   private:
    int column_;
  };

  template <class T, int N>
  static __forceinline__ void finish(const auto& arguments, int row, int column, const Vector<T, N>& results) {
    Output::store(arguments, row, column, evaluate(arguments, row, column, results));
  }

  /// Starts to load one result's operands, and returns the function that applies the formula to it.
  static __forceinline__ auto with_operands(const auto& arguments, int row, int column) {
    return [... stored = OperandAccesses::template load_stored<1>(arguments, row, column)](float result) {
      return apply(splat<1>(result), convert<Wide<typename OperandAccesses::Stored>>(stored)...);
    };
  }

  /// Starts fetching the constant operands of one column, so that `finish` finds them in the cache.
  static __forceinline__ void prefetch_constants(const auto& arguments, int column) {
    (OperandAccesses::prefetch_if_constant(arguments, column), ...);
  }
};

}  // namespace inferfuse
