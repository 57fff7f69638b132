// The two halves of a norm that is folded into the products around it. The one before adds up each row's moments by
// groups of columns, since no block sees a whole row. The one after sums those parts, in a fixed order.
#pragma once

#include "kernels/cuda/device/hopper/patch.cuh"
#include "kernels/cuda/device/team.cuh"

namespace inferfuse {

/// Writes the sum and the sum of squares of each Group columns of a warp's 16 rows, through the Access type A.
template <class A, int Group>
class MomentWriter {
 public:
  /// Patches come from left to right. `index` counts them from a multiple of Group columns.
  template <class Shape>
  __forceinline__ void add(const auto& arguments, int row, int column, int index, const Patch<float>& values) {
    if (index % patches == 0) sums_ = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sums_[2 * row_in_patch(i)] += values[i];
      sums_[2 * row_in_patch(i) + 1] += values[i] * values[i];
    }
    if (index % patches < patches - 1) return;
    // The four lanes that share two rows end with one of the four totals each.
    const float total = exchange_sums(exchange_sums(sums_[0], sums_[1], 1), exchange_sums(sums_[2], sums_[3], 1), 2);
    row += lane_index() / 4 + lane_index() / 2 % 2 * 8;
    if (row < Shape::rows && column < Shape::columns)
      A::store(arguments, row, column / Group * 2 + lane_index() % 2, Vector<float, 1>{total});
  }

 private:
  static constexpr int patches = Group / patch_size;

  Vector<float, 4> sums_;
};

struct NoMomentWriter {
  template <class Shape>
  __forceinline__ void add(const auto&...) {}
};

/// An epilogue's operand: each row's mean, or else the factor that normalises it, from Parts pairs of moments behind A.
template <class A, int Parts, bool IsMean>
struct RowStatistic {
  using Stored = float;
  using Rows = typename A::Rows;
  static constexpr bool is_constant = false;

  /// Four lanes share a row's moments.
  static constexpr int run = Parts % 8 == 0 ? 4 : 2;
  struct Share {
    Vector<float, run> runs[ceil_div(2 * Parts, 4 * run)];
  };

  static __forceinline__ Share load(const auto& arguments, int row) {
    Share share{};
#pragma unroll
    for (int first = 0; first < 2 * Parts; first += 4 * run) {
      const int column = first + lane_index() % 4 * run;
      if (Parts % 4 == 0 || column < 2 * Parts)
        share.runs[first / (4 * run)] = A::template load<run>(arguments, row, column);
    }
    return share;
  }

  /// P gives the norm's `norm_columns`, `centre` and `epsilon`. The four lanes call this together.
  template <class P>
  static __forceinline__ float of_row(const Share& share) {
    float sum = 0, squares = 0;
#pragma unroll
    for (const auto& parts : share.runs) {
#pragma unroll
      for (int i = 0; i < run; ++i) (i % 2 == 0 ? sum : squares) += parts[i];
    }
    const float mean = P::centre ? quad_sum(sum) * (1.0f / P::norm_columns) : 0;
    if constexpr (IsMean) return mean;
    const float variance = quad_sum(squares) * (1.0f / P::norm_columns) - mean * mean;
    // A spread this far below the mean is lost in the row's rounding to 16 bits, which must not be magnified.
    return variance < mean * mean * 0x1p-20f ? 0 : rsqrtf(variance + P::epsilon);
  }
};

template <class A>
constexpr bool is_row_statistic = false;
template <class A, int Parts, bool IsMean>
constexpr bool is_row_statistic<RowStatistic<A, Parts, IsMean>> = true;

}  // namespace inferfuse
