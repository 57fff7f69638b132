// All the steps of a recurrent layer. A block, or on Hopper a cluster that shares out the units, takes one direction of
// a few sequences, so it never waits for another.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/team.cuh"
#include "kernels/cuda/device/workspace.cuh"
#include "kernels/cuda/families/recurrence/exchange.cuh"
#include "kernels/cuda/families/recurrence/weights.cuh"

namespace inferfuse {

template <class P>
class RecurrenceKernel {
  using T = Wide<typename P::Output::Stored>;
  using Weights = RecurrentWeights<P, T>;
  /// What a step's input adds to a unit's gates.
  struct GateInputs {
    typename P::Inputs::Stored values[P::gates];
  };

  // A plane holds one number for each of the block's units in each sequence. The gates' products come first, then the
  // states, and then what a product multiplies in place of the hidden state.
  static constexpr int first_state = P::gates;
  static constexpr int spare = first_state + P::states;
  static constexpr int operand_count = P::gates + spare + P::parameters;
  static constexpr int products_per_step = P::plain_gates < P::gates ? 2 : 1;

  const int rank_ = blockIdx.x % P::cluster;
  const int direction_ = blockIdx.x / P::cluster % P::directions;
  const int first_row_ = blockIdx.x / P::cluster / P::directions * P::rows;
  const int rows_ = smaller(P::rows, P::batch - first_row_);
  const int first_unit_ = rank_ * P::units;
  const int units_ = smaller(P::units, P::size - first_unit_);
  T* planes_;

  explicit __forceinline__ RecurrenceKernel(const auto& arguments) {
    const int64 per_block = round_up((spare + 1) * P::rows * P::units, 16 / sizeof(T));
    planes_ = P::shared_states > 0 ? &dynamic_shared<T>() : workspace_of<T, P>(arguments) + blockIdx.x * per_block;
  }

  __forceinline__ T& at(int plane, int row, int unit) const {
    return planes_[(plane * P::rows + row) * P::units + unit];
  }

  /// It follows the planes.
  __forceinline__ auto& exchange() const {
    return reinterpret_cast<StateExchange<T, P::cluster, P::tile, P::units>&>(at(spare + 1, 0, 0));
  }

  /// The row of a tensor of [time, batch, directions, ...].
  __forceinline__ int row_at(int time, int row) const {
    return (time * P::batch + first_row_ + row) * P::directions + direction_;
  }

  __forceinline__ bool lasts(const auto& arguments, int row, int time) const {
    if constexpr (P::has_lengths) return time < P::Lengths::template load<1>(arguments, 0, first_row_ + row)[0];
    return true;
  }

  __forceinline__ bool has_unit(int index) const { return index < rows_ * P::units && index % P::units < units_; }

  /// Calls `body(row, unit)`, and waits for the whole block. A unit is always the same thread's.
  __forceinline__ void each_unit(const auto& body) const {
    for (int i = threadIdx.x; i < P::rows * P::units; i += P::threads) {
      if (has_unit(i)) body(i / P::units, i % P::units);
    }
    __syncthreads();
  }

  template <class... Initial>
  __forceinline__ void load_states(const auto& arguments, List<Initial...>) const {
    each_unit([&](int row, int unit) {
      int plane = first_state;
      ((at(plane++, row, unit) = Initial::template load<1>(arguments, row_at(0, row), first_unit_ + unit)[0]), ...);
    });
  }

  __forceinline__ GateInputs load_inputs(const auto& arguments, int time, int row, int unit) const {
    GateInputs inputs;
#pragma unroll
    for (int i = 0; i < P::gates; ++i)
      inputs.values[i] =
          P::Inputs::template load_stored<1>(arguments, row_at(time, row), i * P::size + first_unit_ + unit)[0];
    return inputs;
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

  /// Multiplies a plane by the weights of the gates from First to before Last. `number` counts the products.
  template <int First, int Last>
  __forceinline__ void multiply(const auto& arguments, const Weights& weights, int plane, int number) const {
    if constexpr (P::quantises) {
      round_to_levels(plane);
      plane = spare;
    }
    const T* left = &at(plane, 0, 0);
    if constexpr (P::cluster > 1) left = exchange().template gather<P::threads>(left, rank_, number);
    for (int top = 0; top < P::rows; top += P::tile) {
      weights.template multiply<First, Last, P::cluster * P::units>(
          arguments, left + top * P::units,
          [&](int gate, int row, int unit, T sum) { at(gate, top + row, unit) = sum; });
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
  __forceinline__ void update(const auto& arguments, List<Formulas...>, int plane, const GateInputs& inputs, int row,
                              int unit) const {
    T operands[operand_count];
#pragma unroll
    for (int i = 0; i < P::gates; ++i) operands[i] = convert<T>(inputs.values[i]);
#pragma unroll
    for (int i = 0; i < spare; ++i) operands[P::gates + i] = at(i, row, unit);
#pragma unroll
    for (int i = 0; i < P::parameters; ++i)
      operands[P::gates + spare + i] =
          P::Parameters::template load<1>(arguments, direction_ * P::parameters + i, first_unit_ + unit)[0];
    const auto keep = [&](T value) {
      if (plane < spare) operands[P::gates + plane] = value;
      at(plane--, row, unit) = value;
    };
    (keep(evaluate<Formulas>(operands)), ...);
  }

  __forceinline__ void step(const auto& arguments, const Weights& weights, int trip) const {
    const int time = P::backwards || direction_ > 0 ? P::length - 1 - trip : trip;
    // The inputs of a thread's first unit, which is often its only one, arrive during the product.
    GateInputs early{};
    if (has_unit(threadIdx.x)) early = load_inputs(arguments, time, threadIdx.x / P::units, threadIdx.x % P::units);
    const auto inputs_of = [&](int row, int unit) {
      return row * P::units + unit < P::threads ? early : load_inputs(arguments, time, row, unit);
    };

    multiply<0, P::plain_gates>(arguments, weights, first_state, trip * products_per_step);
    if constexpr (P::plain_gates < P::gates) {
      each_unit(
          [&](int row, int unit) { update(arguments, typename P::Resets(), spare, inputs_of(row, unit), row, unit); });
      multiply<P::plain_gates, P::gates>(arguments, weights, spare, trip * products_per_step + 1);
    }
    each_unit([&](int row, int unit) {
      const bool is_running = lasts(arguments, row, time);
      if (is_running) update(arguments, typename P::Updates(), spare - 1, inputs_of(row, unit), row, unit);
      P::Output::store(arguments, row_at(time, row), first_unit_ + unit,
                       splat<1>(is_running ? at(first_state, row, unit) : 0));
    });
  }

 public:
  static __forceinline__ void run(const auto& arguments) {
    const RecurrenceKernel block(arguments);
    let_next_kernel_start(arguments);
    if constexpr (P::cluster > 1) block.exchange().initialise();
    if (!P::Weights::is_constant) wait_for_earlier_kernels();
    const Weights weights(arguments, block.direction_, block.first_unit_, block.units_);
    wait_for_earlier_kernels();
    block.load_states(arguments, typename P::InitialStates());
    for (int trip = 0; trip < P::length; ++trip) block.step(arguments, weights, trip);
    block.each_unit([&](int row, int unit) {
      for (int state = 0; state < P::states; ++state) {
        const T last = block.lasts(arguments, row, 0) ? block.at(first_state + state, row, unit) : 0;
        P::Output::store(arguments, block.row_at(P::length + state, row), block.first_unit_ + unit, splat<1>(last));
      }
    });
  }
};

}  // namespace inferfuse
