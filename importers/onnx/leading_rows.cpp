#include "importers/onnx/leading_rows.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "graph/tensors/element.h"

namespace inferfuse::importer {
namespace {

constexpr std::int64_t all_rows = std::numeric_limits<std::int64_t>::max();

bool has_type(const Instruction& instruction, std::string_view type) {
  return instruction.node->domain.empty() && instruction.node->type == type;
}

template <class T>
const T* attribute_of(const Instruction& instruction, std::string_view name) {
  const auto entry = instruction.attributes.find(name);
  return entry != instruction.attributes.end() ? std::get_if<T>(entry->second) : nullptr;
}

/// The slots that hold one int64 whatever is fed.
class KnownIntegers {
 public:
  explicit KnownIntegers(const Bytecode& bytecode) {
    for (Slot slot = 0; slot < std::ssize(bytecode.slots); ++slot) {
      if (const std::optional<Constant>& constant = bytecode.slots[slot].constant) add(slot, *constant);
    }
    for (const Slot slot : bytecode.optional_inputs) constants_.erase(slot);
    for (const Instruction& instruction : bytecode.instructions) {
      const auto* value = has_type(instruction, "Constant") ? attribute_of<Constant>(instruction, "value") : nullptr;
      if (value != nullptr && instruction.outputs.size() == 1) add(instruction.outputs[0], *value);
    }
  }

  /// An input, `fallback` if it is left out, or -1 if it is not known.
  std::int64_t input(const Instruction& instruction, std::size_t index, std::int64_t fallback = -1) const {
    if (index >= instruction.inputs.size() || instruction.inputs[index] == no_slot) return fallback;
    const auto entry = constants_.find(instruction.inputs[index]);
    return entry != constants_.end() ? to_integers(entry->second->value())[0] : -1;
  }

 private:
  void add(Slot slot, const Constant& constant) {
    if (constant.type().element == DataType::int64 && element_count(constant.type().shape) == 1)
      constants_[slot] = &constant;
  }

  std::map<Slot, const Constant*> constants_;
};

/// Whether each row of its result comes from the same row of its first input.
bool keeps_rows(const Instruction& instruction, const KnownIntegers& known) {
  if (has_type(instruction, "Gather")) {
    const auto* axis = attribute_of<std::int64_t>(instruction, "axis");
    return axis != nullptr && *axis > 0;
  }
  if (!has_type(instruction, "Squeeze")) return false;
  const auto* axes = attribute_of<Shape>(instruction, "axes");
  return axes != nullptr ? *axes == Shape{1} : known.input(instruction, 1) == 1;
}

/// How many rows of its first input an instruction reads, if `rows_read` are read of each slot.
std::int64_t rows_taken(const Instruction& instruction, const KnownIntegers& known, const Shape& rows_read) {
  if (instruction.outputs.size() != 1 || instruction.outputs[0] == no_slot) return all_rows;
  if (keeps_rows(instruction, known)) return rows_read[instruction.outputs[0]];
  const bool takes_a_run = has_type(instruction, "Slice") && known.input(instruction, 1) >= 0 &&
                           known.input(instruction, 2) >= 0 && known.input(instruction, 3, 0) == 0 &&
                           known.input(instruction, 4, 1) > 0;
  return takes_a_run ? known.input(instruction, 2) : all_rows;
}

}  // namespace

void limit_to_leading_rows(Bytecode& bytecode) {
  const auto suppresses = [](const Instruction& instruction) { return has_type(instruction, "NonMaxSuppression"); };
  if (std::ranges::none_of(bytecode.instructions, suppresses)) return;
  const KnownIntegers known(bytecode);
  Shape rows_read(bytecode.slots.size());
  for (const Slot output : bytecode.outputs) {
    if (output != no_slot) rows_read[output] = all_rows;
  }
  // A node's result is read only by later instructions: a loop copies what it hands to the next trip.
  for (Instruction& instruction : bytecode.instructions | std::views::reverse) {
    if (suppresses(instruction) && instruction.outputs.size() == 1 && instruction.outputs[0] != no_slot)
      instruction.rows_wanted = rows_read[instruction.outputs[0]];
    for (std::size_t i = 0; i < instruction.inputs.size(); ++i) {
      const Slot input = instruction.inputs[i];
      if (input != no_slot)
        rows_read[input] = std::max(rows_read[input], i == 0 ? rows_taken(instruction, known, rows_read) : all_rows);
    }
  }
}

}  // namespace inferfuse::importer
