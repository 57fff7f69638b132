// All the steps of a recurrent layer. A block takes one direction of a few sequences, so it never waits for another.
// Each thread multiplies by the same weights in every step, and keeps as many of them in shared memory as fit.
#pragma once

#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/team.cuh"
#include "kernels/cuda/device/workspace.cuh"

namespace inferfuse {

template <class P>
class RecurrenceKernel {
  using T = Wide<typename P::Output::Stored>;
  using Weights = Vector<typename P::Weights::Stored, P::vector>;

  // A plane holds one number for each unit of each sequence. The gates' products come first, then the states, and then
  // what a product multiplies in place of the hidden state.
  static constexpr int first_state = P::gates;
  static constexpr int spare = first_state + P::states;
  static constexpr int operand_count = P::gates + spare + P::parameters;
  static constexpr int columns_per_pass = P::threads / P::lanes;
  static constexpr int loads_per_column = ceil_div(P::size / P::vector, P::lanes);

  const int direction_ = blockIdx.x % P::directions;
  const int first_row_ = blockIdx.x / P::directions * P::rows;
  const int rows_ = smaller(P::rows, P::batch - first_row_);
  T* planes_;

  explicit __forceinline__ RecurrenceKernel(const auto& arguments) {
    const int64 per_block = round_up((spare + 1) * P::rows * P::size, 16 / sizeof(T));
    planes_ = P::shared_states > 0 ? &dynamic_shared<T>() : workspace_of<T, P>(arguments) + blockIdx.x * per_block;
  }

  __forceinline__ T& at(int plane, int row, int unit) const {
    return planes_[(plane * P::rows + row) * P::size + unit];
  }

  /// The row of a tensor of [time, batch, directions, ...].
  __forceinline__ int row_at(int time, int row) const {
    return (time * P::batch + first_row_ + row) * P::directions + direction_;
  }

  __forceinline__ bool lasts(const auto& arguments, int row, int time) const {
    if constexpr (P::has_lengths) return time < P::Lengths::template load<1>(arguments, 0, first_row_ + row)[0];
    return true;
  }

  /// Calls `body(row, unit)`, and waits for the whole block. A unit is always the same thread's.
  __forceinline__ void each_unit(const auto& body) const {
    for (int i = threadIdx.x; i < rows_ * P::size; i += P::threads) body(i / P::size, i % P::size);
    __syncthreads();
  }

  template <class... Initial>
  __forceinline__ void load_states(const auto& arguments, List<Initial...>) const {
    each_unit([&](int row, int unit) {
      int plane = first_state;
      ((at(plane++, row, unit) = Initial::template load<1>(arguments, row_at(0, row), unit)[0]), ...);
    });
  }

  /// Copies a plane to the spare one, rounded as graph/operators/recurrence.h says.
  __forceinline__ void round_to_levels(int plane) const {
    using Range = Vector<float, 2>;
    const auto widest = [](Range a, Range b) { return Range{fminf(a[0], b[0]), fmaxf(a[1], b[1])}; };
    Range range{};
    each_unit([&](int row, int unit) { range = widest(range, splat<2>(float(at(plane, row, unit)))); });
    range = scan_team<P::threads>(range, Range{}, widest).total;
    const float scale = range[0] == range[1] ? 1 : (range[1] - range[0]) / 255;
    const float zero = rintf(-range[0] / scale);
    each_unit([&](int row, int unit) {
      at(spare, row, unit) =
          primitive::min(primitive::max(rintf(at(plane, row, unit) / scale), -zero), 255 - zero) * scale;
    });
  }

  /// The thread's load number `slot` of each step. The first step fills the slots.
  __forceinline__ Weights load_weights(const auto& arguments, int column, int depth, int slot, bool is_first) const {
    Weights* const kept = reinterpret_cast<Weights*>(&dynamic_shared<uint8>() + P::shared_states);
    if (slot < P::slots && !is_first) return kept[slot * P::threads + threadIdx.x];
    const Weights weights =
        P::Weights::template load_stored<P::vector>(arguments, direction_ * P::gates * P::size + column, depth);
    if (slot < P::slots) kept[slot * P::threads + threadIdx.x] = weights;
    return weights;
  }

  /// Multiplies a plane by the weights of the gates from First to before Last.
  template <int First, int Last>
  __forceinline__ void multiply(const auto& arguments, int plane, bool is_first) const {
    if constexpr (P::quantises) {
      round_to_levels(plane);
      plane = spare;
    }
    constexpr int earlier_passes = ceil_div(First * P::size, columns_per_pass);
    const int lane = threadIdx.x % P::lanes;
    for (int top = 0; top < rows_; top += P::tile) {
      for (int pass = 0; pass < ceil_div((Last - First) * P::size, columns_per_pass); ++pass) {
        const int column = First * P::size + pass * columns_per_pass + threadIdx.x / P::lanes;
        T sums[P::tile] = {};
#pragma unroll 4
        for (int load = 0; load < loads_per_column; ++load) {
          const int depth = (load * P::lanes + lane) * P::vector;
          if (column >= Last * P::size || depth >= P::size) continue;
          const int slot = (earlier_passes + pass) * loads_per_column + load;
          const auto weights = convert<T>(load_weights(arguments, column, depth, slot, is_first));
#pragma unroll
          for (int row = 0; row < P::tile; ++row) {
            const auto left =
                reinterpret_cast<const Vector<T, P::vector>&>(at(plane, smaller(top + row, rows_ - 1), depth));
#pragma unroll
            for (int i = 0; i < P::vector; ++i) sums[row] += left[i] * weights[i];
          }
        }
#pragma unroll
        for (int row = 0; row < P::tile; ++row) {
#pragma unroll
          for (int distance = 1; distance < P::lanes; distance *= 2)
            sums[row] += __shfl_xor_sync(whole_warp, sums[row], distance);
          if (lane == 0 && column < Last * P::size && top + row < rows_)
            at(column / P::size, top + row, column % P::size) = sums[row];
        }
      }
    }
    __syncthreads();
  }

  template <class Formula>
  static __forceinline__ T evaluate(const T (&operands)[operand_count], auto... taken) {
    if constexpr (sizeof...(taken) == operand_count) {
      return Formula::apply(0, taken...);
    } else {
      return evaluate<Formula>(operands, taken..., operands[sizeof...(taken)]);
    }
  }

  /// Applies the formulas to one unit. Their results go to the planes from `plane` down.
  template <class... Formulas>
  __forceinline__ void update(const auto& arguments, List<Formulas...>, int plane, int time, int row, int unit) const {
    T operands[operand_count];
#pragma unroll
    for (int i = 0; i < P::gates; ++i)
      operands[i] = P::Inputs::template load<1>(arguments, row_at(time, row), i * P::size + unit)[0];
#pragma unroll
    for (int i = 0; i < spare; ++i) operands[P::gates + i] = at(i, row, unit);
#pragma unroll
    for (int i = 0; i < P::parameters; ++i)
      operands[P::gates + spare + i] =
          P::Parameters::template load<1>(arguments, direction_ * P::parameters + i, unit)[0];
    const auto keep = [&](T value) {
      if (plane < spare) operands[P::gates + plane] = value;
      at(plane--, row, unit) = value;
    };
    (keep(evaluate<Formulas>(operands)), ...);
  }

  __forceinline__ void step(const auto& arguments, int time, bool is_first) const {
    multiply<0, P::plain_gates>(arguments, first_state, is_first);
    if constexpr (P::plain_gates < P::gates) {
      each_unit([&](int row, int unit) { update(arguments, typename P::Resets(), spare, time, row, unit); });
      multiply<P::plain_gates, P::gates>(arguments, spare, is_first);
    }
    each_unit([&](int row, int unit) {
      const bool is_running = lasts(arguments, row, time);
      if (is_running) update(arguments, typename P::Updates(), spare - 1, time, row, unit);
      P::Output::store(arguments, row_at(time, row), unit, splat<1>(is_running ? at(first_state, row, unit) : 0));
    });
  }

 public:
  static __forceinline__ void run(const auto& arguments) {
    const RecurrenceKernel block(arguments);
    let_next_kernel_start();
    wait_for_earlier_kernels();
    block.load_states(arguments, typename P::InitialStates());
    for (int trip = 0; trip < P::length; ++trip)
      block.step(arguments, P::backwards || block.direction_ > 0 ? P::length - 1 - trip : trip, trip == 0);
    block.each_unit([&](int row, int unit) {
      for (int state = 0; state < P::states; ++state) {
        const T last = block.lasts(arguments, row, 0) ? block.at(first_state + state, row, unit) : 0;
        P::Output::store(arguments, block.row_at(P::length + state, row), unit, splat<1>(last));
      }
    });
  }
};

}  // namespace inferfuse
