// Sequences and optionals exist only while a model is lowered, so these add next to nothing to the graph.

#include <algorithm>

#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

/// Input `index` as a position in the first, from 0 to `last`, which is also the default.
std::int64_t read_position(Call& call, std::size_t index, std::int64_t last) {
  const std::int64_t length = std::ssize(call.sequence(0));
  const std::int64_t given = call.has_input(index) ? call.read_integer(call.input(index)) : last;
  const std::int64_t position = given < 0 ? given + length : given;
  if (position < 0 || position > last) invalid("position {} is outside a sequence of {}", given, length);
  return position;
}

Value lower_at(Call& call) {
  if (!call.has_input(1)) invalid("its position is missing");
  return call.sequence(0)[read_position(call, 1, std::ssize(call.sequence(0)) - 1)];
}

Bindings lower_insert(Call& call) {
  Values tensors = call.sequence(0);
  check_trip_count(std::ssize(tensors) + 1);
  tensors.insert(tensors.begin() + read_position(call, 2, std::ssize(tensors)), call.input(1));
  return {Binding::sequence(std::move(tensors))};
}

Bindings lower_erase(Call& call) {
  Values tensors = call.sequence(0);
  tensors.erase(tensors.begin() + read_position(call, 1, std::ssize(tensors) - 1));
  return {Binding::sequence(std::move(tensors))};
}

Bindings lower_split_to_sequence(Call& call) {
  const Value x = call.input(0);
  const std::int64_t axis = resolve_axis(call.integer("axis", 0), x.rank());
  if (call.has_input(1) && call.input(1).rank() > 0)
    return {Binding::sequence(split(x, axis, call.read_integers(call.input(1))))};
  const std::int64_t size = call.has_input(1) ? call.read_integer(call.input(1)) : 1;
  if (size < 1) invalid("the parts must have a positive size");
  check_trip_count(x.shape()[axis] / size);
  Shape parts;
  for (std::int64_t left = x.shape()[axis]; left > 0; left -= size) parts.push_back(std::min(size, left));
  Values tensors = split(x, axis, parts);
  // ONNX's text ignores `keepdims` beside a size. But PyTorch exports `unbind` with both, and ONNX Runtime follows it.
  if (size == 1 && !call.flag("keepdims", true)) {
    for (Value& tensor : tensors) tensor = pick(tensor, axis, 0);
  }
  return {Binding::sequence(std::move(tensors))};
}

Value lower_concat_from_sequence(Call& call) {
  const Values& tensors = call.sequence(0);
  if (tensors.empty()) invalid("the sequence is empty");
  if (call.flag("new_axis")) return stack(tensors, resolve_axis(call.integer("axis"), tensors[0].rank() + 1));
  return concat(tensors, resolve_axis(call.integer("axis"), tensors[0].rank()));
}

Bindings lower_get_element(Call& call) {
  if (!call.has_input(0)) invalid("the optional is empty");
  return {call.binding(0)};
}

}  // namespace

OperatorTable sequence_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"ConcatFromSequence", 1, "axis new_axis", lower_concat_from_sequence},
      {"Optional", 1, "type", [](Call& c) { return Bindings{c.binding(0)}; }},
      {"OptionalGetElement", 1, "", lower_get_element},
      {"OptionalHasElement", 1, "",
       [](Call& c) { return filled(c.graph(), DataType::boolean, {}, c.has_input(0) ? 1 : 0); }},
      {"SequenceAt", 2, "", lower_at},
      {"SequenceConstruct", any_number, "", [](Call& c) { return Bindings{Binding::sequence(c.inputs())}; }},
      {"SequenceEmpty", 0, "dtype=TYPE", [](Call&) { return Bindings{Binding::sequence({})}; }},
      {"SequenceErase", 2, "", lower_erase},
      {"SequenceInsert", 3, "", lower_insert},
      {"SequenceLength", 1, "", [](Call& c) { return integer_scalar(c.graph(), std::ssize(c.sequence(0))); }},
      {"SplitToSequence", 2, "axis keepdims", lower_split_to_sequence},
  });
  return table;
}

}  // namespace inferfuse::importer
