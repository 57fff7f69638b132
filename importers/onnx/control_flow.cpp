#include "importers/onnx/control_flow.h"

#include "importers/onnx/formulas.h"

namespace inferfuse::importer {
namespace {

Bindings lower_copy(Call& call) {
  Bindings bindings;
  for (std::size_t index = 0; index < call.input_count(); ++index) bindings.push_back(call.binding(index));
  return bindings;
}

Values jump_if(Call& call, bool condition) {
  if (condition) call.jump();
  return {};
}

Values lower_jump_when_counted(Call& call) {
  return jump_if(call, call.has_input(1) && call.read_integer(call.input(0)) >= call.read_integer(call.input(1)));
}

Value lower_next_trip(Call& call) {
  const std::int64_t trips = call.read_integer(call.input(0)) + 1;
  check_trip_count(trips);
  call.jump();
  return integer_scalar(call.graph(), trips);
}

Values lower_collect(Call& call) {
  const std::size_t count = call.input_count() / 2;
  for (std::size_t index = 0; index < count; ++index) call.sequence(index).push_back(call.input(count + index));
  return {};
}

Value lower_stack(Call& call) {
  if (!call.sequence(0).empty()) return concat(call.sequence(0), 0);
  if (!call.has_input(1)) unsupported("a loop of no trips whose body does not declare its outputs' types");
  return call.input(1);
}

Value lower_stack_for_list(Call& call) {
  return call.flag("new_axis") ? unsqueeze(call.input(1), 0) : move_axis(call.input(1), call.integer("axis"), 0);
}

/// An attribute with a number for each input of the instruction, 0 by default.
Shape per_input(const Call& call, std::string_view name) {
  return sized_integers(call, name, static_cast<std::int64_t>(call.input_count()), 0);
}

Values lower_scan_inputs(Call& call) {
  const Axes axes = per_input(call, "scan_input_axes");
  const Shape backwards = per_input(call, "scan_input_directions");
  Values results(1);
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const Value x = move_axis(call.input(index), resolve_axis(axes[index], call.input(index).rank()), 0);
    results.push_back(backwards[index] != 0 ? flip(x, 0) : x);
    if (x.sizes()[0] != results[1].sizes()[0]) invalid("the scanned inputs differ in length");
  }
  results[0] = integer_scalar(call.graph(), results[1].sizes()[0]);
  return results;
}

Values lower_scan_slices(Call& call) {
  const std::int64_t trip = call.read_integer(call.input(0));
  Values slices;
  for (std::size_t index = 1; index < call.input_count(); ++index) slices.push_back(pick(call.input(index), 0, trip));
  return slices;
}

Values lower_scan_outputs(Call& call) {
  const Axes axes = per_input(call, "scan_output_axes");
  const Shape backwards = per_input(call, "scan_output_directions");
  Values results;
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const Value x = call.input(index);
    results.push_back(move_axis(backwards[index] != 0 ? flip(x, 0) : x, 0, resolve_axis(axes[index], x.rank())));
  }
  return results;
}

}  // namespace

constexpr OnnxOperator copy_slots{.lower = lower_copy};
constexpr OnnxOperator jump_always{.lower = [](Call& call) { return jump_if(call, true); }};
constexpr OnnxOperator jump_unless{
    .lower = [](Call& call) { return jump_if(call, call.read_integer(call.input(0)) == 0); }};
constexpr OnnxOperator jump_when_counted{.lower = lower_jump_when_counted};
constexpr OnnxOperator next_trip{.lower = lower_next_trip};
constexpr OnnxOperator start_collecting{
    .lower = [](Call& call) { return Bindings(call.output_count(), Binding::sequence({})); }};
constexpr OnnxOperator stack_of_one{.lower = [](Value x) { return unsqueeze(x, 0); }};
constexpr OnnxOperator collect{.lower = lower_collect};
constexpr OnnxOperator stack_collected{.lower = lower_stack};
constexpr OnnxOperator stack_for_list{.lower = lower_stack_for_list};
constexpr OnnxOperator arrange_list{
    .lower = [](Call& call) { return move_axis(call.input(0), 0, call.integer("axis")); }};
constexpr OnnxOperator arrange_scan_inputs{.lower = lower_scan_inputs};
constexpr OnnxOperator slice_scan_inputs{.lower = lower_scan_slices};
constexpr OnnxOperator arrange_scan_outputs{.lower = lower_scan_outputs};

OperatorTable control_flow_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"If", 1, "then_branch else_branch"},
      {"Loop", any_number, "body"},
      {.name = "Scan",
       .max_inputs = any_number,
       .attributes =
           "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
       .oldest_opset = 9},
  });
  return table;
}

}  // namespace inferfuse::importer
