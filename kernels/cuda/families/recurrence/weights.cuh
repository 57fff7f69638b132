// A thread multiplies by the same weights in every step. It keeps the first of them in registers and the next in shared
// memory, and loads any others again.
#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/block.cuh"

namespace inferfuse {

/// A few adjacent lanes share one of the block's units in each pass, with all its gates. They take turns along the
/// depth, a vector at a time.
template <class P, class T>
class RecurrentWeights {
  using Stored = Vector<typename P::Weights::Stored, P::vector>;
  using Values = Vector<T, P::vector>;
  static constexpr int units_per_pass = P::threads / P::lanes;
  static constexpr int passes = ceil_div(P::units, units_per_pass);
  static constexpr int turns = ceil_div(P::size / P::vector, P::lanes);

 public:
  /// The block's units are the `count` from `first_unit` on.
  __forceinline__ RecurrentWeights(const auto& arguments, int direction, int first_unit, int count)
      : first_row_(direction * P::gates * P::size + first_unit), count_(count) {
#pragma unroll
    for (int i = 0; i < P::held_turns * P::gates; ++i)
      held_[i] = convert<T>(load(arguments, i / P::gates, i % P::gates));
#pragma unroll 4
    for (int i = 0; i < P::shared_turns * P::gates; ++i)
      slot(i) = load(arguments, P::held_turns + i / P::gates, i % P::gates);
  }

  /// Multiplies the rows of `left`, which lie Stride apart, by the gates from First to before Last. The results go to
  /// `store(gate, row, unit, sum)`.
  template <int First, int Last, int Stride>
  __forceinline__ void multiply(const auto& arguments, const T* left, const auto& store) const {
#pragma unroll 1
    for (int pass = 0; pass < passes; ++pass) {
      Vector<T, P::tile> sums[Last - First] = {};
      const auto add = [&](int turn, const auto& weights_of) {
        const int depth = depth_of(turn);
        if (P::size % (P::lanes * P::vector) != 0 && depth >= P::size) return;
#pragma unroll
        for (int gate = First; gate < Last; ++gate) {
          const Values weights = weights_of(gate);
#pragma unroll
          for (int row = 0; row < P::tile; ++row) {
            const Values values = reinterpret_cast<const Values&>(left[row * Stride + depth]);
#pragma unroll
            for (int i = 0; i < P::vector; ++i) sums[gate - First][row] += values[i] * weights[i];
          }
        }
      };
      int turn = pass * turns;
      if (pass == 0) {
#pragma unroll
        for (; turn < P::held_turns; ++turn) add(turn, [&](int gate) { return held_[turn * P::gates + gate]; });
      }
#pragma unroll 2
      for (; turn < smaller((pass + 1) * turns, P::held_turns + P::shared_turns); ++turn)
        add(turn, [&](int gate) { return convert<T>(slot((turn - P::held_turns) * P::gates + gate)); });
#pragma unroll 4
      for (; turn < (pass + 1) * turns; ++turn)
        add(turn, [&](int gate) { return convert<T>(load(arguments, turn, gate)); });

      const int unit = unit_of(pass);
#pragma unroll
      for (int gate = First; gate < Last; ++gate) {
        add_up_lanes<1>(sums[gate - First], 0, true, [&](int row, T sum) {
          if (unit < count_) store(gate, row, unit, sum);
        });
      }
    }
  }

 private:
  // Turns are counted through all passes.
  static __forceinline__ int unit_of(int pass) { return pass * units_per_pass + threadIdx.x / P::lanes; }
  static __forceinline__ int depth_of(int turn) {
    return (turn % turns * P::lanes + threadIdx.x % P::lanes) * P::vector;
  }

  static __forceinline__ Stored& slot(int index) {
    return reinterpret_cast<Stored*>(&dynamic_shared<uint8>() + P::shared_states)[index * P::threads + threadIdx.x];
  }

  __forceinline__ Stored load(const auto& arguments, int turn, int gate) const {
    const int unit = unit_of(turn / turns), depth = depth_of(turn);
    if (unit >= count_ || depth >= P::size) return {};
    return P::Weights::template load_stored<P::vector>(arguments, first_row_ + gate * P::size + unit, depth);
  }

  /// Two lanes swap halves of their rows, so each further round has half as many shuffles.
  template <int Distance, int Rows>
  static __forceinline__ void add_up_lanes(const Vector<T, Rows>& sums, int row, bool stores, const auto& store) {
    const bool is_upper = threadIdx.x & Distance;
    if constexpr (Distance >= P::lanes) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        if (stores) store(row + i, sums[i]);
      }
    } else if constexpr (Rows == 1) {
      const T total = sums[0] + __shfl_xor_sync(whole_warp, sums[0], Distance);
      add_up_lanes<2 * Distance>(splat<1>(total), row, stores && !is_upper, store);
    } else {
      Vector<T, Rows / 2> kept;
#pragma unroll
      for (int i = 0; i < Rows / 2; ++i) {
        const T lower = sums[i], upper = sums[Rows / 2 + i];
        kept[i] = (is_upper ? upper : lower) + __shfl_xor_sync(whole_warp, is_upper ? lower : upper, Distance);
      }
      add_up_lanes<2 * Distance>(kept, is_upper ? row + Rows / 2 : row, stores, store);
    }
  }

  int first_row_;
  int count_;
  Values held_[larger(P::held_turns * P::gates, 1)];
};

}  // namespace inferfuse
