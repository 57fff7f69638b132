#include "graph/operators/recurrence.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "graph/tensors/layout.h"

namespace inferfuse {
namespace {

/// One direction of the reference evaluation. Each operand of the formulas is a matrix of [batch, size].
class Direction {
 public:
  Direction(const Recurrence& op, Tensors inputs, std::int64_t number, Tensor& result)
      : op_(op),
        cell_(op.cell),
        inputs_(inputs),
        result_(result),
        number_(number),
        shape_{result.shape()[1], result.shape()[3]},
        weights_(to_doubles(gather_elements(inputs[1].bytes().data(), layout_of(inputs[1]).sliced(0, number, 1)))),
        operands_(2 * static_cast<std::size_t>(cell_.gates), Tensor(result.type(), shape_)) {
    for (const Tensor& initial : inputs.subspan(Recurrence::first_state_input, cell_.states()))
      operands_.push_back(matrix(initial, layout_of(initial).sliced(1, number, 1)));
    for (std::int64_t row = 0; row < inputs[2].shape()[1]; ++row) {
      const Layout own = layout_of(inputs[2]).sliced(0, number, 1).sliced(1, row, 1);
      operands_.push_back(matrix(inputs[2], own.broadcast({1, shape_[0], shape_[1]})));
    }
    if (inputs.size() > op.lengths_input()) lengths_ = to_integers(inputs.back());
  }

  void run() {
    const std::int64_t length = inputs_[0].shape()[0];
    for (std::int64_t trip = 0; trip < length; ++trip) step(op_.backwards || number_ > 0 ? length - 1 - trip : trip);
    for (int index = 0; index < cell_.states(); ++index) emit(state(index), length + index, 0);
  }

 private:
  static Layout layout_of(const Tensor& tensor) { return Layout::dense(type_of(tensor)); }

  Tensor matrix(const Tensor& tensor, const Layout& part) const {
    return gather_elements(tensor.bytes().data(), part).reshaped(shape_).cast(result_.type());
  }

  Tensor& state(int index) { return operands_[2 * cell_.gates + index]; }

  /// Copies the rows of the sequences that last beyond `time`.
  void copy_running(const Tensor& from, Tensor& to, const Layout& place, std::int64_t time) const {
    for (std::int64_t row = 0; row < shape_[0]; ++row) {
      if (lengths_.empty() || time < lengths_[row])
        copy_elements(from.bytes().data(), layout_of(from).sliced(0, row, 1), to.bytes().data(),
                      place.sliced(0, row, 1));
    }
  }

  void emit(const Tensor& values, std::int64_t position, std::int64_t time) {
    const Layout whole = layout_of(result_).sliced(0, position, 1).sliced(2, number_, 1);
    copy_running(values, result_, {whole.element, shape_, {whole.strides[1], 1}, whole.offset}, time);
  }

  void multiply(const Tensor& hidden, int first_gate, int last_gate) {
    std::vector<double> left = to_doubles(hidden);
    if (op_.quantises) {
      std::vector<float> rounded(left.begin(), left.end());
      round_to_levels(rounded);
      left.assign(rounded.begin(), rounded.end());
    }
    const std::int64_t size = shape_[1];
    std::vector<double> sums(left.size());
    for (int gate = first_gate; gate < last_gate; ++gate) {
      for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
        const double* row = &left[i / size * size];
        sums[i] = std::inner_product(row, row + size, &weights_[(gate * size + i % size) * size], 0.0);
      }
      operands_[cell_.gates + gate] = make_tensor(result_.type(), shape_, sums);
    }
  }

  void step(std::int64_t time) {
    const Layout now = layout_of(inputs_[0]).sliced(0, time, 1).sliced(2, number_, 1);
    for (int gate = 0; gate < cell_.gates; ++gate)
      operands_[gate] = matrix(inputs_[0], now.sliced(3, gate * shape_[1], shape_[1]));
    multiply(state(0), 0, cell_.plain_gates());
    if (cell_.reset) multiply(interpret(*cell_.reset, operands_, shape_), cell_.plain_gates(), cell_.gates);
    for (int index = cell_.states(); index-- > 0;)
      copy_running(interpret(cell_.updates[index], operands_, shape_), state(index), layout_of(state(index)), time);
    emit(state(0), time, time);
  }

  const Recurrence& op_;
  const Recurrence::Cell& cell_;
  Tensors inputs_;
  Tensor& result_;
  std::int64_t number_;
  Shape shape_;
  std::vector<double> weights_;
  std::vector<Tensor> operands_;
  std::vector<std::int64_t> lengths_;
};

}  // namespace

std::string Recurrence::attributes() const {
  std::string text =
      fmt::format("gates={}{}{}", cell.gates, backwards ? " backwards" : "", quantises ? " quantises" : "");
  if (cell.reset) text += fmt::format(" reset=({})", to_string(*cell.reset));
  for (const Expression& update : cell.updates) text += fmt::format(" state=({})", to_string(update));
  return text;
}

std::vector<SizedType> Recurrence::infer(SizedTypes inputs) const {
  const DataType element = inputs[0].element;
  const Sizes& shape = inputs[0].shape;
  if (!is_floating(element) || shape.size() != 4 || inputs[1].shape.size() != 3 || inputs[2].shape.size() != 3)
    invalid("a recurrence needs floats of [time, batch, directions, gates], not {}", to_string(inputs[0]));
  const Size directions = shape[2];
  const Size size = inputs[1].shape[2];
  const auto expect = [&](std::size_t index, const Sizes& wanted) {
    const SizedType type{element, wanted};
    if (inputs[index] != type) invalid("expected {}, not {}", to_string(type), to_string(inputs[index]));
  };
  expect(0, {shape[0], shape[1], directions, cell.gates * size});
  expect(1, {directions, cell.gates * size, size});
  expect(2, {directions, inputs[2].shape[1], size});
  for (std::size_t index = first_state_input; index < lengths_input(); ++index)
    expect(index, {shape[1], directions, size});
  if (inputs.size() > lengths_input() && inputs.back() != SizedType{DataType::int64, {shape[1]}})
    invalid("the lengths must be int64[{}], not {}", shape[1], to_string(inputs.back()));
  return {{element, {shape[0] + cell.states(), shape[1], directions, size}}};
}

double Recurrence::operations(TensorTypes inputs) const {
  return 2 * static_cast<double>(element_count(inputs[0].shape)) * static_cast<double>(inputs[1].shape[2]);
}

std::vector<Tensor> Recurrence::evaluate(Tensors inputs) const {
  Tensor result(cell.updates[0].type(), result_type(inputs).shape);
  for (std::int64_t direction = 0; direction < result.shape()[2]; ++direction)
    Direction(*this, inputs, direction, result).run();
  return {result.cast(inputs[0].type())};
}

void round_to_levels(std::span<float> values) {
  float low = 0;
  float high = 0;
  for (const float value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  const float scale = low == high ? 1 : (high - low) / 255;
  const float zero = std::rint(-low / scale);
  for (float& value : values) value = std::clamp(std::rint(value / scale), -zero, 255 - zero) * scale;
}

}  // namespace inferfuse
