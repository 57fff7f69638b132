#include "importers/onnx/coordinate_slots.h"

#include <algorithm>
#include <array>

#include "importers/onnx/control_flow.h"

namespace inferfuse::importer {
namespace {

/// The input that an instruction takes as a coordinate, if there is one.
std::optional<std::size_t> coordinate_input(const Instruction& instruction) {
  static const std::map<std::string_view, std::size_t> inputs{
      {"CastLike", 0},          {"Cos", 0},      {"DeformConv", 2}, {"GridSample", 1}, {"MaxRoiPool", 1},
      {"NonMaxSuppression", 0}, {"RoiAlign", 1}, {"Sin", 0},        {"Tan", 0}};
  const std::string_view type = instruction.node->type;
  if (type == "Cast" && instruction.attributes.contains("to")) {
    // ONNX's numbers for int32 and int64.
    const auto* to = std::get_if<std::int64_t>(instruction.attributes.at("to"));
    if (to != nullptr && (*to == 6 || *to == 7)) return 0;
  }
  const auto found = inputs.find(type);
  return found != inputs.end() ? std::optional(found->second) : std::nullopt;
}

/// Whether its results are counts, places or verdicts, which carry none of their inputs' digits.
bool drops_digits(const Instruction& instruction) {
  constexpr auto types =
      std::to_array<std::string_view>({"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
                                       "NonMaxSuppression", "NonZero", "Shape", "Size"});
  return std::ranges::count(types, instruction.node->type) > 0;
}

}  // namespace

void mark_coordinate_slots(Bytecode& bytecode) {
  // A graph of the slots, and after them the instructions, in which each leads to what it is computed from.
  std::vector<std::vector<std::size_t>> sources(bytecode.slots.size());
  const auto link = [&](Slot slot, std::size_t source) {
    if (slot != no_slot) sources[slot].push_back(source);
  };
  std::vector<std::size_t> pending;
  for (const Instruction& instruction : bytecode.instructions) {
    const Slots& inputs = instruction.inputs;
    const std::size_t taken = coordinate_input(instruction).value_or(inputs.size());
    if (taken < inputs.size() && inputs[taken] != no_slot) pending.push_back(inputs[taken]);
    if (instruction.op == &copy_slots || instruction.op == &collect) {
      const std::size_t first = instruction.op == &collect ? inputs.size() / 2 : 0;
      const Slots& receivers = instruction.op == &collect ? inputs : instruction.outputs;
      for (std::size_t i = first; i < inputs.size(); ++i) {
        if (inputs[i] != no_slot) link(receivers[i - first], inputs[i]);
      }
    } else if (!drops_digits(instruction)) {
      for (const Slot output : instruction.outputs) link(output, sources.size());
      std::ranges::remove_copy(inputs, std::back_inserter(sources.emplace_back()), no_slot);
    }
  }

  std::vector<bool> is_reached(sources.size());
  while (!pending.empty()) {
    const std::size_t next = pending.back();
    pending.pop_back();
    if (is_reached[next]) continue;
    is_reached[next] = true;
    pending.insert(pending.end(), sources[next].begin(), sources[next].end());
  }
  for (std::size_t slot = 0; slot < bytecode.slots.size(); ++slot)
    bytecode.slots[slot].may_be_coordinate = is_reached[slot];
}

}  // namespace inferfuse::importer
