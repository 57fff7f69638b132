#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "importers/onnx/bytecode.h"
#include "importers/onnx/narrow_slots.h"

namespace inferfuse::importer {

/// Appends instructions and slots to bytecode, tracks how long each slot lives, and gathers what is unsupported.
class Assembler {
 public:
  Assembler(Bytecode& code, const std::vector<Gap>& gaps);

  Bytecode& code() { return code_; }

  /// Appends an instruction that belongs to the node of `call`, and returns its position.
  std::size_t emit(const Instruction& call, const OnnxOperator& op, const Slots& inputs, const Slots& outputs = {});
  /// Makes the next instruction the target of the one at `from`.
  void jump_here(std::size_t from) { code_.instructions[from].target = code_.instructions.size(); }
  void keep_until_here(Slot slot);

  /// A slot that the next instruction, or a later one, fills.
  Slot new_slot(std::optional<Constant> constant = std::nullopt);
  Slots new_slots(std::size_t count);

  /// Notes why a node is unsupported. Only its first reason counts.
  void add_gap(const OnnxNode& node, const std::string& reason);
  /// Throws one error that lists all the gaps, if there are any.
  void check_gaps() const;

 private:
  Bytecode& code_;
  NarrowSlots narrow_;
  /// The places of the model that each reason applies to.
  std::map<std::string, std::vector<std::string>> gaps_;
  std::set<const OnnxNode*> reported_;
};

}  // namespace inferfuse::importer
