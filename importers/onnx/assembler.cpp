#include "importers/onnx/assembler.h"

#include "graph/support/fail.h"

namespace inferfuse::importer {

Assembler::Assembler(Bytecode& code, const std::vector<Gap>& gaps) : code_(code) {
  for (const Gap& gap : gaps) gaps_[gap.reason].push_back(gap.place);
}

std::size_t Assembler::emit(const Instruction& call, const OnnxOperator& op, const Slots& inputs,
                            const Slots& outputs) {
  const std::size_t position = code_.instructions.size();
  for (const Slot input : inputs) keep_until_here(input);
  code_.instructions.push_back({&op, call.node, call.origin, call.opset, call.attributes, inputs, outputs});
  if (const std::optional<std::string> gap = narrow_.add_instruction(code_.instructions.back()))
    add_gap(*call.node, *gap);
  return position;
}

void Assembler::keep_until_here(Slot slot) {
  if (slot != no_slot) code_.slots[slot].live_to = code_.instructions.size();
}

Slot Assembler::new_slot(std::optional<Constant> constant) {
  const auto slot = static_cast<Slot>(code_.slots.size());
  if (constant) narrow_.add_constant(slot, *constant);
  code_.slots.push_back({std::move(constant), code_.instructions.size() + 1});
  return slot;
}

Slots Assembler::new_slots(std::size_t count) {
  Slots slots(count);
  for (Slot& slot : slots) slot = new_slot();
  return slots;
}

void Assembler::add_gap(const OnnxNode& node, const std::string& reason) {
  if (reported_.insert(&node).second) gaps_[reason].push_back(fmt::format("node '{}'", node.name));
}

void Assembler::check_gaps() const {
  if (gaps_.empty()) return;
  std::string list;
  for (const auto& [reason, places] : gaps_) {
    list += fmt::format("\n  {}: {}", reason, places[0]);
    if (places.size() > 1) list += fmt::format(" and {} more", places.size() - 1);
  }
  unsupported("the model uses what inferfuse does not support (docs/operators.md lists what it does):{}", list);
}

}  // namespace inferfuse::importer
