// RNN, GRU and LSTM, and ONNX Runtime's LSTM of 8-bit weights, unrolled over time.

#include <algorithm>
#include <functional>

#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/activation.h"
#include "importers/onnx/operators/quantization.h"

namespace inferfuse::importer {
namespace {

using Activation = std::function<Value(Value)>;

/// Those of each direction in turn. Alphas and betas go, in order, to the activations that have one.
std::vector<Activation> read_activations(const Call& call, const std::vector<std::string>& defaults,
                                         std::int64_t directions) {
  std::vector<std::string> names = call.texts("activations");
  for (std::int64_t direction = 0; !call.has("activations") && direction < directions; ++direction) {
    names.insert(names.end(), defaults.begin(), defaults.end());
  }
  if (names.size() < defaults.size() * directions) invalid("it needs {} activations", defaults.size() * directions);
  std::vector<float> alphas = call.reals("activation_alpha");
  std::vector<float> betas = call.reals("activation_beta");
  const auto next = [](std::vector<float>& numbers, std::optional<float> fallback) {
    if (!fallback || numbers.empty()) return fallback.value_or(0);
    const float number = numbers.front();
    numbers.erase(numbers.begin());
    return number;
  };
  std::vector<Activation> activations;
  for (const std::string& name : std::span(names).first(defaults.size() * directions)) {
    const NamedActivation& named = find_activation(name);
    const float alpha = next(alphas, named.first);
    const float beta = next(betas, named.second);
    activations.emplace_back([&named, alpha, beta](Value x) { return named.apply(x, alpha, beta); });
  }
  return activations;
}

/// A matrix of [features, gates * size], with a scale and a zero point if it is quantised.
struct Weights {
  Value matrix;
  std::optional<Value> scale = std::nullopt;
  std::optional<Value> zero_point = std::nullopt;

  Value multiply(Value x) const { return scale ? dynamic_matmul(x, matrix, *scale, zero_point) : matmul(x, matrix); }
};

/// The parameters of one direction. Its gates lie side by side along the last axis.
struct Cell {
  const Call* call;
  std::int64_t direction;
  std::int64_t size;
  std::span<const Activation> activations;
  Weights weights;
  /// [gates * size]
  Value bias;

  Value gate(Value gates, std::int64_t first, std::int64_t count = 1) const {
    return slice(gates, gates.rank() - 1, first * size, count * size);
  }

  Value activate(std::size_t number, Value x) const {
    return activations[number](call->has("clip") ? clamp(x, -call->real("clip"), call->real("clip")) : x);
  }
};

// Each step takes the input's share of the gates and the state, whose first value is the output. It returns the next.

Values rnn_step(const Cell& cell, Value input, const Values& state) {
  return {cell.activate(0, input + (cell.weights.multiply(state[0]) + cell.bias))};
}

Values gru_step(const Cell& cell, Value input, const Values& state) {
  const auto recur = [&](Value hidden, std::int64_t first, std::int64_t count) {
    return matmul(hidden, cell.gate(cell.weights.matrix, first, count)) + cell.gate(cell.bias, first, count);
  };
  const bool reset_last = cell.call->flag("linear_before_reset");
  const Value recurrent = recur(state[0], 0, reset_last ? 3 : 2);
  const Value update = cell.activate(0, cell.gate(input, 0) + cell.gate(recurrent, 0));
  const Value reset = cell.activate(0, cell.gate(input, 1) + cell.gate(recurrent, 1));
  const Value memory = reset_last ? reset * cell.gate(recurrent, 2) : recur(reset * state[0], 2, 1);
  return {(1 - update) * cell.activate(1, cell.gate(input, 2) + memory) + update * state[0]};
}

Values lstm_step(const Cell& cell, Value input, const Values& state) {
  const Call& call = *cell.call;
  const Value gates = input + (cell.weights.multiply(state[0]) + cell.bias);
  const auto open = [&](std::int64_t number, Value seen) {
    const Value gate = cell.gate(gates, number);
    if (!call.has_input(7)) return cell.activate(0, gate);
    const Value peepholes = expect_shape(call.input(7), {call.input(1).sizes()[0], 3 * cell.size}, "P");
    return cell.activate(0, gate + cell.gate(pick(peepholes, 0, cell.direction), number) * seen);
  };
  const Value admit = open(0, state[1]);
  const Value keep = call.flag("input_forget") ? 1 - admit : open(2, state[1]);
  const Value memory = keep * state[1] + admit * cell.activate(1, cell.gate(gates, 3));
  return {open(1, memory) * cell.activations[2](memory), memory};
}

struct Recurrence {
  std::int64_t gates;
  std::size_t states;
  std::vector<std::string> activations;
  Values (*step)(const Cell&, Value, const Values&);
  bool quantized = false;
};

/// One direction of input `index`, which is W or R. Quantised ones are stored transposed, and inputs 8 to 11 are their
/// scales and zero points.
Weights read_weights(const Call& call, const Recurrence& layer, std::size_t index, const Sizes& shape,
                     std::int64_t direction) {
  const auto own = [&](Value x) { return pick(x, 0, direction); };
  const std::string_view role = index == 1 ? "W" : "R";
  if (!layer.quantized) return {swap_last_axes(own(expect_shape(call.floats(index), shape, role)))};
  const auto parameter = [&](Value x) {
    return own(expect_shape(x, x.rank() == 2 ? Sizes{shape[0], shape[1]} : Sizes{shape[0]}, "a scale or zero point"));
  };
  return {own(expect_shape(call.input(index), {shape[0], shape[2], shape[1]}, role)),
          parameter(call.floats(6 + 2 * index)), parameter(call.input(7 + 2 * index))};
}

/// Advances `state` through `inputs`, which are [time, batch, gates * size], and returns the outputs.
Value run_direction(const Recurrence& layer, const Cell& cell, Value inputs, bool backwards, Values& state) {
  const Call& call = *cell.call;
  const std::int64_t length = inputs.sizes()[0].pin();
  if (length == 0) return broadcast(unsqueeze(state[0], 0), joined({0}, state[0].sizes()));
  const auto lasts_beyond = [&](std::int64_t time) {
    return less(time, unsqueeze(expect_shape(call.input(4), {inputs.sizes()[1]}, "sequence_lens"), 1));
  };
  Values outputs(length);
  for (std::int64_t trip = 0; trip < length; ++trip) {
    const std::int64_t time = backwards ? length - 1 - trip : trip;
    Values next = layer.step(cell, pick(inputs, 0, time), state);
    outputs[time] = next[0];
    if (call.has_input(4)) {
      const Value running = lasts_beyond(time);
      outputs[time] = where(running, next[0], 0);
      for (std::size_t index = 0; index < next.size(); ++index) next[index] = where(running, next[index], state[index]);
    }
    state = std::move(next);
    check_stage_size(call.graph().next_serial());
  }
  // ONNX does not say what state an empty sequence ends in. ONNX Runtime gives zeros.
  if (call.has_input(4)) {
    for (Value& last : state) last = where(lasts_beyond(0), last, 0);
  }
  return stack(outputs, 0);
}

Values lower_recurrent(const Call& call, const Recurrence& layer) {
  const bool batch_first = call.flag("layout");
  const auto swap_layout = [&](Value x) { return batch_first ? move_axis(x, 0, 1) : x; };
  const Value x = swap_layout(call.input_of_rank(0, 3));
  const std::string order = call.text("direction", "forward");
  const std::int64_t directions = order == "bidirectional" ? 2 : 1;
  const std::int64_t size = call.input_of_rank(2, 3).sizes()[layer.quantized ? 1 : 2].pin();
  const std::int64_t width = layer.gates * size;
  if (call.integer("hidden_size", size) != size) invalid("hidden_size does not match R");
  check_trip_count(x.sizes()[0].pin());

  const Sizes state_shape{directions, x.sizes()[1], size};
  const Sizes bias_shape{directions, 2 * width};
  const Value b = call.has_input(3) ? expect_shape(call.input(3), bias_shape, "B")
                                    : filled(call.graph(), x.element(), bias_shape, 0);
  const std::vector<Activation> activations = read_activations(call, layer.activations, directions);

  // For each output of the node, the part that each direction gives.
  std::vector<Values> parts(1 + layer.states);
  for (std::int64_t direction = 0; direction < directions; ++direction) {
    const Values biases = split(pick(b, 0, direction), 0, {width, width});
    const Cell cell{&call,
                    direction,
                    size,
                    std::span(activations).subspan(direction * layer.activations.size()),
                    read_weights(call, layer, 2, {directions, width, size}, direction),
                    biases[1]};
    Values state;
    for (std::size_t index = 5; index < 5 + layer.states; ++index) {
      const Value initial =
          call.has_input(index) ? swap_layout(call.input(index)) : filled(call.graph(), x.element(), state_shape, 0);
      state.push_back(pick(expect_shape(initial, state_shape, "an initial state"), 0, direction));
    }
    const Value inputs =
        read_weights(call, layer, 1, {directions, width, x.sizes()[2]}, direction).multiply(x) + biases[0];
    parts[0].push_back(run_direction(layer, cell, inputs, direction == 1 || order == "reverse", state));
    for (std::size_t index = 0; index < layer.states; ++index) parts[1 + index].push_back(state[index]);
  }
  Values results{batch_first ? move_axis(stack(parts[0], 1), 2, 0) : stack(parts[0], 1)};
  for (const Values& last : std::span(parts).subspan(1)) results.push_back(swap_layout(stack(last, 0)));
  return results;
}

}  // namespace

OperatorTable recurrent_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"GRU", 6,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout "
       "linear_before_reset output_sequence",
       [](Call& c) { return lower_recurrent(c, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); }, 3},
      {"LSTM", 8,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout "
       "input_forget output_sequence",
       [](Call& c) { return lower_recurrent(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}); }},
      {"RNN", 6,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout "
       "output_sequence",
       [](Call& c) { return lower_recurrent(c, {1, 1, {"Tanh"}, rnn_step}); }},
      {"com.microsoft.DynamicQuantizeLSTM", 12,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size "
       "input_forget",
       [](Call& c) { return lower_recurrent(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step, true}); }},
  });
  return table;
}

}  // namespace inferfuse::importer
