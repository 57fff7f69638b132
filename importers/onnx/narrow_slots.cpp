#include "importers/onnx/narrow_slots.h"

#include <algorithm>
#include <vector>

#include "graph/support/fail.h"
#include "importers/onnx/file/element_type.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// Whether the operator's results are elements of its first input.
bool moves(std::string_view name) {
  return is_among(name, {"Concat", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice", "Split",
                         "Squeeze", "Tile", "Transpose", "Unsqueeze"});
}

/// The input whose narrow type the operator must be told.
std::optional<std::size_t> deciding_input(std::string_view name) {
  if (is_among(name, {"DequantizeLinear", "com.microsoft.DequantizeLinear", "com.microsoft.GatherBlockQuantized"}))
    return 0;
  if (name == "CastLike") return 1;
  if (is_among(name, {"QuantizeLinear", "com.microsoft.QuantizeLinear"})) return 2;
  return std::nullopt;
}

const Attribute* as_attribute(const NarrowType& type) {
  static const std::vector<Attribute> numbers = [] {
    std::vector<Attribute> list;
    for (const NarrowType& each : narrow_types()) list.emplace_back(each.number);
    return list;
  }();
  return &numbers[&type - narrow_types().data()];
}

/// The narrow type that an attribute gives the instruction's result.
const NarrowType* stated_type(const Instruction& instruction) {
  for (const auto& [name, value] : instruction.attributes) {
    if (const auto* constant = std::get_if<Constant>(value); constant != nullptr && name == "value")
      return narrow_type_of(*constant);
    if (const auto* number = std::get_if<std::int64_t>(value);
        number != nullptr && is_among(name, {"to", "output_dtype"}))
      return find_narrow_type(*number);
  }
  return nullptr;
}

}  // namespace

void NarrowSlots::add_constant(Slot slot, const Constant& constant) {
  if (const NarrowType* type = narrow_type_of(constant)) types_[slot] = type;
}

const NarrowType* NarrowSlots::type_of_input(const Instruction& instruction, std::size_t index) const {
  const auto found = index < instruction.inputs.size() ? types_.find(instruction.inputs[index]) : types_.end();
  return found != types_.end() ? found->second : nullptr;
}

std::optional<std::string> NarrowSlots::add_instruction(Instruction& instruction) {
  const std::string_view name = instruction.op->name;
  const NarrowType* result = moves(name) ? type_of_input(instruction, 0) : stated_type(instruction);
  if (const std::optional<std::size_t> index = deciding_input(name)) {
    if (const NarrowType* type = type_of_input(instruction, *index)) {
      instruction.attributes["narrow_type"] = as_attribute(*type);
      if (*index > 0) result = type;
    }
  } else if (!moves(name) && !is_among(name, {"Cast", "Shape", "Size"})) {
    for (std::size_t input = 0; input < instruction.inputs.size(); ++input) {
      if (const NarrowType* type = type_of_input(instruction, input))
        return fmt::format("{} of the type {}", instruction.node->type, element_type_name(type->number));
    }
  }
  for (const Slot output : instruction.outputs) {
    if (result != nullptr && output != no_slot) types_[output] = result;
  }
  return std::nullopt;
}

}  // namespace inferfuse::importer
