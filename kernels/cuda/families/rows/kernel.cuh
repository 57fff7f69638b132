// Softmax and norms. The axes that they work over are the columns, and a team of threads shares each row. A team may
// take several rows in turn: their loads then overlap, and the epilogue's constants are loaded once for all.
#pragma once

#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/epilogue.cuh"

namespace inferfuse {

template <class P>
constexpr bool dequantises_on_load = requires { typename P::OnLoad; };

/// Turns what is stored into the numbers of the rows.
template <class P>
__forceinline__ auto on_load(const auto& stored) {
  const auto wide = convert<Wide<typename P::Input::Stored>>(stored);
  if constexpr (dequantises_on_load<P>) {
    return P::OnLoad::apply(wide);
  } else {
    return wide;
  }
}

/// One thread's part of a row. A short part stays in registers; a long one is read again by each pass.
template <class P>
class RowPart {
 public:
  using T = If<dequantises_on_load<P>, float, Wide<typename P::Input::Stored>>;
  using Values = Vector<T, P::vector>;
  static constexpr int pieces = P::pieces;
  static constexpr bool held = pieces * P::vector <= 64;

  static __forceinline__ void for_each_column(const auto& visit) {
#pragma unroll(held ? pieces : 4)
    for (int piece = 0; piece < pieces; ++piece) {
      const int column = (piece * P::team + threadIdx.x % P::team) * P::vector;
      if (column < P::columns) visit(piece, column);
    }
  }

  __forceinline__ void load(const auto& arguments, int row) {
    row_ = row;
    if constexpr (held) {
      for_each_column([&](int piece, int column) {
        pieces_[piece] = P::Input::template load_stored<P::vector>(arguments, row, column);
      });
    }
  }

  __forceinline__ Values values(const auto& arguments, int piece, int column) const {
    return on_load<P>(held ? pieces_[piece] : P::Input::template load_stored<P::vector>(arguments, row_, column));
  }

  /// Combines `term` of every element of the row, and gives the result to the whole team.
  template <class How>
  __forceinline__ T reduce(const auto& arguments, const auto& term) const {
    T total = How::template identity<T>();
    for_each_column([&](int piece, int column) {
      const Values part = values(arguments, piece, column);
#pragma unroll
      for (int i = 0; i < P::vector; ++i) total = How::combine(total, term(part[i]));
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

 private:
  int row_;
  Vector<typename P::Input::Stored, P::vector> pieces_[held ? pieces : 1];
};

// A transform looks at a row, and returns the function that takes each of its elements to its result.

template <class P>
struct Softmax {
  static __forceinline__ auto for_row(const auto& arguments, const RowPart<P>& row) {
    const auto peak = row.template reduce<Maximum>(arguments, [](auto x) { return x; });
    if constexpr (P::logarithm) {
      // The total less the peak's 1, beside which small terms would vanish from a logarithm near 0.
      const auto peaks = row.template reduce<Sum>(arguments, [&](auto x) { return decltype(x)(x - peak == 0); });
      const auto rest =
          row.template reduce<Sum>(arguments, [&](auto x) { return x - peak == 0 ? 0.0f : exp(x - peak); });
      const auto shift = primitive::log1p(rest + (peaks - 1));
      return [=](auto x) { return P::guarded && shift != shift ? 0.0f : x - peak - shift; };
    } else {
      const auto scale = 1 / row.template reduce<Sum>(arguments, [&](auto x) { return exp(x - peak); });
      return [=](auto x) { return P::guarded && scale != scale ? 0.0f : exp(x - peak) * scale; };
    }
  }
};

template <class P>
struct Norm {
  static __forceinline__ auto for_row(const auto& arguments, const RowPart<P>& row) {
    // Two passes, because E[x^2] - E[x]^2 cancels when the mean is large.
    const auto mean = P::centre ? row.template reduce<Sum>(arguments, [](auto x) { return x; }) / P::columns : 0;
    const auto squares = row.template reduce<Sum>(arguments, [&](auto x) { return (x - mean) * (x - mean); });
    const auto scale = rsqrt(squares / P::columns + P::epsilon);
    return [=](auto x) { return (x - mean) * scale; };
  }
};

template <class P>
struct RowsKernel {
  using Part = RowPart<P>;
  using Epilogue = typename P::Epilogue;
  static constexpr int teams = P::threads / P::team;
  static constexpr bool holds_constants = Part::pieces * P::vector <= 32;

  static __forceinline__ void store(const auto& arguments, int row, int column, const auto& results) {
    Epilogue::Output::store(arguments, row, column, results);
    if constexpr (requires { typename P::SecondEpilogue; }) P::SecondEpilogue::finish(arguments, row, column, results);
  }

  static __forceinline__ void run(const auto& arguments) {
    const int block = arguments.backwards ? P::blocks - 1 - blockIdx.x : blockIdx.x;
    const auto row_at = [&](int turn) -> int { return (block * P::turns + turn) * teams + threadIdx.x / P::team; };
    let_next_kernel_start(arguments);
    typename Epilogue::template ForColumns<P::vector> epilogues[holds_constants ? Part::pieces : 1];
    if constexpr (holds_constants)
      Part::for_each_column([&](int piece, int column) { epilogues[piece].hold(arguments, column); });
    wait_for_earlier_kernels();

    // A team past the end repeats the last row, because its warp shuffles as a whole.
    Part parts[P::turns];
#pragma unroll
    for (int turn = 0; turn < P::turns; ++turn) parts[turn].load(arguments, smaller(row_at(turn), P::rows - 1));
#pragma unroll
    for (int turn = 0; turn < P::turns; ++turn) {
      const auto transform = P::template Transform<P>::for_row(arguments, parts[turn]);
      const int row = row_at(turn);
      if (row >= P::rows) continue;
      Part::for_each_column([&](int piece, int column) {
        auto values = parts[turn].values(arguments, piece, column);
#pragma unroll
        for (int i = 0; i < P::vector; ++i) values[i] = transform(values[i]);
        if constexpr (holds_constants) {
          store(arguments, row, column, epilogues[piece].evaluate(arguments, row, values));
        } else {
          store(arguments, row, column, Epilogue::evaluate(arguments, row, column, values));
        }
      });
    }
  }
};

}  // namespace inferfuse
