#pragma once

#include <optional>

#include "graph/expressions/expression.h"
#include "graph/ir/operator.h"

namespace inferfuse {

/// The steps of a recurrent layer. Each multiplies the hidden state by the weights, and works out the next states from
/// that by pointwise formulas. Its inputs are:
///
/// - what each step's input adds to the gates, [time, batch, directions, gates * size];
/// - the weights, [directions, gates * size, size];
/// - numbers of each unit that the formulas use, such as peepholes, [directions, parameters, size];
/// - each state's initial value, [batch, directions, size]. The first is the hidden state;
/// - optionally int64 lengths, [batch]. Steps from there on change no state and give zeros, and a length of 0 makes
///   the final states zeros too.
///
/// The result, [time + states, batch, directions, size], has the hidden state after each step and then the final
/// states.
struct Recurrence final : Operator {
  static constexpr std::size_t first_state_input = 3;

  /// The formulas of a step, in float32 or float64. Their operands are each gate's input, each gate's product, the
  /// states and the parameters, in that order.
  struct Cell {
    int gates = 1;
    /// One for each state. They apply from the last to the first, and each sees the states that are new already.
    std::vector<Expression> updates;
    /// If set, the last gate's weights multiply this in place of the hidden state, as in a GRU.
    std::optional<Expression> reset;

    int states() const { return static_cast<int>(updates.size()); }
    /// The gates whose weights multiply the hidden state itself.
    int plain_gates() const { return reset ? gates - 1 : gates; }
  };

  Cell cell;
  /// Whether the first direction goes from the last step to the first. A second one always does.
  bool backwards;
  /// Whether a product rounds its left side as DynamicQuantizeLinear would, by the range of the whole batch.
  bool quantises;

  Recurrence(Cell step, bool from_the_end, bool quantised)
      : cell(std::move(step)), backwards(from_the_end), quantises(quantised) {}

  std::size_t lengths_input() const { return first_state_input + cell.updates.size(); }

  std::string_view name() const override { return "recurrence"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

/// Rounds each float to the nearest of the 256 levels that DynamicQuantizeLinear would choose for them all.
void round_to_levels(std::span<float> values);

}  // namespace inferfuse
