// Small pointwise work on views of one row's inner product, such as a token's rotation and its copy into a cache,
// or on a pair of such products, as in a gated MLP.
//
// An element may need results from anywhere in the row, which other blocks would have. So its lanes work each of those
// out for themselves. Some weights are then read twice, which for a small matrix costs less than a launch.
#pragma once

#include "kernels/cuda/families/few_rows/kernel.cuh"

namespace inferfuse {

/// An operand that is a view of the results for the weights behind the Access type Right.
template <class Right, int First, class Axes>
struct ResultView {
  static __forceinline__ int column(int element) { return First + Axes::offset(element); }
};

template <class P, class A>
class PieceOperand {
 public:
  __forceinline__ void fetch_constants(const auto& arguments, int element) {
    A::prefetch_if_constant(arguments, element);
  }
  __forceinline__ void fetch(const auto& arguments, int element) {
    stored_ = A::template load_stored<1>(arguments, 0, element);
  }
  __forceinline__ auto value(const auto& /*arguments*/) const { return convert<Wide<typename A::Stored>>(stored_); }

 private:
  Vector<typename A::Stored, 1> stored_;
};

template <class P, class Weights, int First, class Axes>
class PieceOperand<P, ResultView<Weights, First, Axes>> {
  struct WithWeights : P {
    using Right = Weights;
  };
  using Product = FewRowsKernel<WithWeights>;

 public:
  __forceinline__ void fetch_constants(const auto& arguments, int element) {
    column_ = ResultView<Weights, First, Axes>::column(element);
    Product::fetch(arguments, column_, 0, weights_);
    P::Epilogue::prefetch_constants(arguments, column_);
  }
  __forceinline__ void fetch(const auto& /*arguments*/, int /*element*/) {}
  __forceinline__ auto value(const auto& arguments) const {
    const auto finish = P::Epilogue::with_operands(arguments, 0, column_);
    float sums[1] = {};
    Product::multiply(arguments, 0, weights_, sums);
    return finish(Product::add_lanes(sums));
  }

 private:
  int column_;
  typename Product::Weights weights_;
};

/// The work of the blocks from FirstBlock on, which make Count elements.
template <class E, int FirstBlock, int Count>
struct RowPiece {
  template <class P, class... Operands>
  static __forceinline__ void run(const auto& arguments, List<Operands...>) {
    constexpr int blocks = ceil_div(Count * P::lanes, P::threads);
    if (blockIdx.x - FirstBlock >= blocks) return;
    const int index = ((blockIdx.x - FirstBlock) * P::threads + threadIdx.x) / P::lanes;
    const int element = smaller(index, Count - 1);
    [&](auto... operands) {
      (operands.fetch_constants(arguments, element), ...);
      LeftRows<P>::prefetch(arguments);
      wait_for_earlier_kernels();
      (operands.fetch(arguments, element), ...);
      LeftRows<P>::prepare(arguments);
      const auto result = E::apply(Vector<float, 1>{}, operands.value(arguments)...);
      if (index < Count && threadIdx.x % P::lanes == 0) E::Output::store(arguments, 0, element, result);
    }(PieceOperand<P, Operands>()...);
  }

  template <class P>
  static __forceinline__ void run(const auto& arguments) {
    run<P>(arguments, typename E::Operands{});
  }
};

template <class P>
struct RowPiecesKernel {
  static __forceinline__ void run(const auto& arguments) {
    let_next_kernel_start();
    [&]<class... Pieces>(List<Pieces...>) { (Pieces::template run<P>(arguments), ...); }(typename P::Pieces());
  }
};

}  // namespace inferfuse
