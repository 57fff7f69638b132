#include "importers/onnx/infinite_scales.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "graph/tensors/element.h"

namespace inferfuse::importer {

void mark_infinite_scales(Bytecode& bytecode) {
  const auto quantises = [](const Instruction& instruction) { return instruction.node->type == "QuantizeLinear"; };
  const auto has_infinite_scale = [&](const Instruction& instruction) {
    if (instruction.inputs.size() < 2 || instruction.inputs[1] == no_slot) return false;
    const std::optional<Constant>& scale = bytecode.slots[instruction.inputs[1]].constant;
    return scale && element_count(scale->type().shape) == 1 && !std::isfinite(to_doubles(scale->value())[0]);
  };
  auto quantisers = bytecode.instructions | std::views::filter(quantises);
  if (std::ranges::none_of(quantisers, has_infinite_scale)) return;
  for (Instruction& quantiser : quantisers) quantiser.meets_nan = true;
}

}  // namespace inferfuse::importer
