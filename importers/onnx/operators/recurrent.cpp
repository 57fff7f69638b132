// RNN, GRU and LSTM, and ONNX Runtime's LSTM of 8-bit weights: one product for the inputs of all steps, and then a
// Recurrence with the layer's formulas.

#include <algorithm>
#include <functional>

#include "graph/operators/pointwise.h"
#include "graph/operators/recurrence.h"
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

/// Stands for one unit of a layer, so that its formulas can be written as a graph and read back as expressions.
class Unit {
 public:
  static constexpr int most_parameters = 3;

  Unit(const Call& call, std::span<const Activation> activations, DataType element, int gates, int states)
      : call_(call), activations_(activations), gates_(gates), states_(states) {
    for (int i = 0; i < 2 * gates + states + most_parameters; ++i) graph_.add_input({element, {}});
  }

  Value input(int gate) const { return operand(gate); }
  Value product(int gate) const { return operand(gates_ + gate); }
  Value gate(int number) const { return input(number) + product(number); }
  Value state(int number) const { return operand(2 * gates_ + number); }
  Value parameter(int number) const { return operand(2 * gates_ + states_ + number); }

  bool flag(std::string_view name) const { return call_.flag(name); }
  bool has_peepholes() const { return call_.has_input(7); }
  Value activate_unclipped(std::size_t number, Value x) const { return activations_[number](x); }
  Value activate(std::size_t number, Value x) const {
    return activate_unclipped(number, call_.has("clip") ? clamp(x, -call_.real("clip"), call_.real("clip")) : x);
  }

  Expression formula(Value result) const {
    Expression expression;
    add_steps(result, expression);
    return expression;
  }

 private:
  Value operand(int number) const { return graph_.inputs().at(number); }

  int add_steps(Value value, Expression& expression) const {
    if (const Constant* number = value.constant()) return expression.literal(number->value());
    if (!value.node->op()) {
      const auto number = std::ranges::find(graph_.inputs(), value) - graph_.inputs().begin();
      return expression.operand(static_cast<int>(number), value.element());
    }
    std::vector<int> operands;
    for (const Value input : value.node->inputs()) operands.push_back(add_steps(input, expression));
    return expression.inline_expression(value.node->as<Pointwise>()->expression, operands);
  }

  const Call& call_;
  std::span<const Activation> activations_;
  int gates_;
  int states_;
  Graph graph_;
};

Recurrence::Cell rnn_cell(const Unit& unit) { return {1, {unit.formula(unit.activate(0, unit.gate(0)))}}; }

/// Where the reset gate applies after the product, the parameter is that product's bias.
Recurrence::Cell gru_cell(const Unit& unit) {
  const bool resets_last = unit.flag("linear_before_reset");
  const Value update = unit.activate(0, unit.gate(0));
  const Value reset = unit.activate(0, unit.gate(1));
  const Value candidate = resets_last ? unit.input(2) + reset * (unit.product(2) + unit.parameter(0)) : unit.gate(2);
  Recurrence::Cell cell{3, {unit.formula((1 - update) * unit.activate(1, candidate) + update * unit.state(0))}};
  if (!resets_last) cell.reset = unit.formula(reset * unit.state(0));
  return cell;
}

/// The parameters are the peepholes.
Recurrence::Cell lstm_cell(const Unit& unit) {
  const Value memory = unit.state(1);
  const auto open = [&](int gate) {
    return unit.activate(0, unit.has_peepholes() ? unit.gate(gate) + unit.parameter(gate) * memory : unit.gate(gate));
  };
  const Value admit = open(0);
  const Value keep = unit.flag("input_forget") ? 1 - admit : open(2);
  return {4,
          {unit.formula(open(1) * unit.activate_unclipped(2, memory)),
           unit.formula(keep * memory + admit * unit.activate(1, unit.gate(3)))}};
}

struct Layer {
  int gates;
  int states;
  std::vector<std::string> activations;
  Recurrence::Cell (*cell)(const Unit&);
  bool quantized = false;
};

/// Input `index`, which is W or R, of a quantised layer. It is stored transposed, and inputs 8 to 11 are the scales and
/// the zero points.
struct QuantisedWeights {
  Value integers;
  /// These two are [directions] or [directions, columns].
  Value scale;
  Value zero_point;

  QuantisedWeights(const Call& call, std::size_t index, const Sizes& shape)
      : integers(expect_shape(call.input(index), {shape[0], shape[2], shape[1]}, index == 1 ? "W" : "R")),
        scale(call.floats(6 + 2 * index)),
        zero_point(call.input(7 + 2 * index)) {
    for (const Value x : {scale, zero_point})
      expect_shape(x, x.rank() == 2 ? Sizes{shape[0], shape[1]} : Sizes{shape[0]}, "a scale or zero point");
  }

  Value dequantised() const {
    const auto per_column = [](Value x) { return unsqueeze(merge_axes(x, 1, x.rank()), 1); };
    const Value steps = cast(integers, scale.element()) - cast(per_column(zero_point), scale.element());
    return swap_last_axes(steps * per_column(scale));
  }
};

/// The product of each step's input with W, which is `shape`, plus the bias: [time, batch, directions, gates * size].
Value project_inputs(const Call& call, const Layer& layer, Value x, const Sizes& shape, std::optional<Value> bias) {
  Value y;
  if (layer.quantized) {
    const QuantisedWeights w(call, 1, shape);
    Values parts;
    for (std::int64_t i = 0; i < shape[0]; ++i)
      parts.push_back(dynamic_matmul(x, pick(w.integers, 0, i), pick(w.scale, 0, i), pick(w.zero_point, 0, i)));
    y = concat(parts, 2);
  } else {
    y = matmul(x, swap_last_axes(merge_axes(expect_shape(call.floats(1), shape, "W"), 0, 2)));
  }
  return split_axis(bias ? y + flatten(*bias) : y, 2, {shape[0], shape[1]});
}

/// The inputs of the layer's Recurrence.
Values gather_operands(const Call& call, const Layer& layer, Value x, std::int64_t directions) {
  const std::int64_t size = call.input_of_rank(2, 3).sizes()[layer.quantized ? 1 : 2].pin();
  const std::int64_t width = layer.gates * size;
  if (call.integer("hidden_size", size) != size) invalid("hidden_size does not match R");

  Value parameters = call.has_input(7)
                         ? split_axis(expect_shape(call.input(7), {directions, 3 * size}, "P"), 1, {3, size})
                         : filled(call.graph(), x.element(), {directions, 1, size}, 0);
  std::optional<Value> bias;
  if (call.has_input(3)) {
    Values halves = split(expect_shape(call.input(3), {directions, 2 * width}, "B"), 1, {width, width});
    if (call.flag("linear_before_reset")) {
      parameters = unsqueeze(slice(halves[1], 1, width - size, size), 1);
      halves[1] = pad_axis(slice(halves[1], 1, 0, width - size), 1, 0, size);
    }
    bias = halves[0] + halves[1];
  }
  const Sizes r_shape{directions, width, size};
  Values operands{
      project_inputs(call, layer, x, {directions, width, x.sizes()[2]}, bias),
      layer.quantized ? QuantisedWeights(call, 2, r_shape).dequantised() : expect_shape(call.floats(2), r_shape, "R"),
      parameters};
  const Size batch = x.sizes()[1];
  for (int index = 5; index < 5 + layer.states; ++index) {
    if (!call.has_input(index)) {
      operands.push_back(filled(call.graph(), x.element(), {batch, directions, size}, 0));
    } else if (call.flag("layout")) {
      operands.push_back(expect_shape(call.input(index), {batch, directions, size}, "an initial state"));
    } else {
      operands.push_back(
          move_axis(expect_shape(call.input(index), {directions, batch, size}, "an initial state"), 0, 1));
    }
  }
  if (call.has_input(4))
    operands.push_back(cast(expect_shape(call.input(4), {batch}, "sequence_lens"), DataType::int64));
  return operands;
}

/// The operands of one direction alone.
Values one_direction(Values operands, const Layer& layer, std::int64_t direction) {
  for (std::size_t i = 0; i < Recurrence::first_state_input + layer.states; ++i)
    operands[i] = slice(operands[i], i == 0 ? 2 : i < Recurrence::first_state_input ? 0 : 1, direction, 1);
  return operands;
}

Values lower_recurrent(const Call& call, const Layer& layer) {
  const bool batch_first = call.flag("layout");
  const Value x = batch_first ? move_axis(call.input_of_rank(0, 3), 0, 1) : call.input_of_rank(0, 3);
  const std::string order = call.text("direction", "forward");
  const std::int64_t directions = order == "bidirectional" ? 2 : 1;
  const std::vector<Activation> activations = read_activations(call, layer.activations, directions);
  const Values operands = gather_operands(call, layer, x, directions);
  const auto recurrence = [&](std::int64_t direction, bool backwards) {
    const Unit unit(call, std::span(activations).subspan(direction * layer.activations.size()),
                    x.element() == DataType::float64 ? DataType::float64 : DataType::float32, layer.gates,
                    layer.states);
    return Recurrence(layer.cell(unit), backwards, layer.quantized);
  };

  const Size length = x.sizes()[0];
  const Recurrence first = recurrence(0, order == "reverse");
  Value y;
  if (length == 0) {
    const auto initial = operands.begin() + Recurrence::first_state_input;
    y = stack({initial, initial + layer.states}, 0);
  } else if (directions == 1 || first.attributes() == recurrence(1, false).attributes()) {
    y = inferfuse::apply(first, operands);
  } else {
    y = concat({inferfuse::apply(first, one_direction(operands, layer, 0)),
                inferfuse::apply(recurrence(1, true), one_direction(operands, layer, 1))},
               2);
  }
  Values results{transpose(slice(y, 0, 0, length), batch_first ? Axes{1, 0, 2, 3} : Axes{0, 2, 1, 3})};
  for (int state = 0; state < layer.states; ++state)
    results.push_back(move_axis(pick(y, 0, length + state), 0, batch_first ? 0 : 1));
  return results;
}

}  // namespace

OperatorTable recurrent_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"GRU", 6,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout "
       "linear_before_reset output_sequence",
       [](Call& c) { return lower_recurrent(c, {3, 1, {"Sigmoid", "Tanh"}, gru_cell}); }, 3},
      {"LSTM", 8,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout "
       "input_forget output_sequence",
       [](Call& c) { return lower_recurrent(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_cell}); }},
      {"RNN", 6,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout "
       "output_sequence",
       [](Call& c) { return lower_recurrent(c, {1, 1, {"Tanh"}, rnn_cell}); }},
      {"com.microsoft.DynamicQuantizeLSTM", 12,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size "
       "input_forget",
       [](Call& c) { return lower_recurrent(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_cell, true}); }},
  });
  return table;
}

}  // namespace inferfuse::importer
