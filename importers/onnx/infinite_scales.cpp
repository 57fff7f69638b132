#include "importers/onnx/infinite_scales.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/tensors/element.h"

namespace inferfuse::importer {
namespace {

bool has_infinite_scale(const Bytecode& bytecode, const Instruction& instruction) {
  if (instruction.inputs.size() < 2 || instruction.inputs[1] == no_slot) return false;
  const std::optional<Constant>& scale = bytecode.slots[instruction.inputs[1]].constant;
  return scale && element_count(scale->type().shape) == 1 && !std::isfinite(to_doubles(scale->value())[0]);
}

}  // namespace

void mark_infinite_scales(Bytecode& bytecode) {
  std::set<Slot> with_nan;
  for (Instruction& instruction : bytecode.instructions) {
    const std::string& type = instruction.node->type;
    const bool quantises = type == "QuantizeLinear";
    const bool meets_nan =
        std::ranges::any_of(instruction.inputs, [&](Slot slot) { return with_nan.contains(slot); }) ||
        ((quantises || type == "DequantizeLinear") && has_infinite_scale(bytecode, instruction));
    if (!meets_nan || type == "Shape") continue;
    instruction.meets_nan = quantises;
    for (const Slot output : instruction.outputs) {
      if (!quantises && output != no_slot) with_nan.insert(output);
    }
  }
}

}  // namespace inferfuse::importer
