// Small pointwise work on views of one row's inner product, such as a token's rotation and its copy into a cache,
// or on a pair of such products, as in a gated MLP. The weights are plain or packed.
//
// An element may need results from anywhere in the row, which other blocks would have. So its lanes work each of those
// out for themselves. Some weights are then read twice, which for a small matrix costs less than a launch.
#pragma once

#include "kernels/cuda/device/pieces.cuh"
#include "kernels/cuda/families/few_rows/kernel.cuh"
#include "kernels/cuda/families/packed_rows/kernel.cuh"

namespace inferfuse {

/// An operand that is a view of the results for some Weights.
template <class Weights, int First, class Axes>
struct ResultView {
  static __forceinline__ int column(int element) { return First + Axes::offset(element); }
};

/// A lane's share of one column's weights.
template <class P>
struct PlainShare {
  typename FewRowsKernel<P>::Weights weights;

  __forceinline__ void fetch(const auto& arguments, int column) {
    FewRowsKernel<P>::fetch(arguments, column, 0, weights);
  }
  __forceinline__ float times_row(const auto& arguments) const {
    float sums[1] = {};
    FewRowsKernel<P>::multiply(arguments, 0, weights, sums);
    return sums[0];
  }
};

template <class P>
struct PackedShare {
  typename PackedRowsKernel<P>::Units units;

  __forceinline__ void fetch(const auto& arguments, int column) {
    PackedRowsKernel<P>::fetch(arguments, column, 0, units);
  }
  __forceinline__ float times_row(const auto& arguments) const {
    float sums[1][1] = {};
    PackedRowsKernel<P>::multiply(arguments, 0, units, sums);
    return sums[0][0];
  }
};

template <class P, class Weights, int First, class Axes>
class PieceOperand<P, ResultView<Weights, First, Axes>> {
 public:
  __forceinline__ void fetch_constants(const auto& arguments, int element) {
    column_ = ResultView<Weights, First, Axes>::column(element);
    share_.fetch(arguments, column_);
    P::Epilogue::prefetch_constants(arguments, column_);
  }
  __forceinline__ void fetch(const auto& /*arguments*/, int /*element*/) {}
  __forceinline__ auto value(const auto& arguments) const {
    const auto finish = P::Epilogue::with_operands(arguments, 0, column_);
    float total = share_.times_row(arguments);
#pragma unroll
    for (int distance = P::lanes / 2; distance > 0; distance /= 2)
      total += __shfl_xor_sync(whole_warp, total, distance);
    return finish(total);
  }

 private:
  int column_;
  If<P::is_packed, PackedShare<WithWeights<P, Weights>>, PlainShare<WithWeights<P, Weights>>> share_;
};

/// The work of the blocks from FirstBlock on, which make Count elements.
template <class E, class Place, int FirstBlock, int Count>
struct RowPiece {
  template <class P, class... Operands>
  static __forceinline__ void run(const auto& arguments, List<Operands...>) {
    constexpr int blocks = ceil_div(Count * P::lanes, P::threads);
    if (blockIdx.x - FirstBlock >= blocks) return;
    const int index = ((blockIdx.x - FirstBlock) * P::threads + threadIdx.x) / P::lanes;
    const int element = smaller(index, Count - 1);
    [&](Place place, auto... operands) {
      (operands.fetch_constants(arguments, element), ...);
      const LeftRows<P> left_rows(arguments);
      wait_for_earlier_kernels();
      (operands.fetch(arguments, element), ...);
      place.fetch(arguments);
      left_rows.prepare(arguments);
      const auto result = E::apply(Vector<float, 1>{}, operands.value(arguments)...);
      if (index < Count && threadIdx.x % P::lanes == 0)
        place.template store<typename E::Output>(arguments, element, result);
    }(Place(), PieceOperand<P, Operands>()...);
  }

  template <class P>
  static __forceinline__ void run(const auto& arguments) {
    run<P>(arguments, typename E::Operands{});
  }
};

template <class P>
struct RowPiecesKernel {
  static_assert(P::lanes <= warp_size);

  static __forceinline__ void run(const auto& arguments) {
    let_next_kernel_start(arguments);
    [&]<class... Pieces>(List<Pieces...>) { (Pieces::template run<P>(arguments), ...); }(typename P::Pieces());
  }
};

}  // namespace inferfuse
