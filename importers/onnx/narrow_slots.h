#pragma once

#include <map>
#include <optional>
#include <string>

#include "importers/onnx/bytecode.h"
#include "importers/onnx/file/narrow_type.h"

namespace inferfuse::importer {

/// Follows narrow types through a model's instructions, since the values in a graph do not show them.
class NarrowSlots {
 public:
  void add_constant(Slot slot, const Constant& constant);
  /// Notes the type of the instruction's results. One whose work depends on an input's narrow type gets that as its
  /// attribute "narrow_type". Returns the reason if it cannot take its inputs.
  std::optional<std::string> add_instruction(Instruction& instruction);

 private:
  const NarrowType* type_of_input(const Instruction& instruction, std::size_t index) const;

  std::map<Slot, const NarrowType*> types_;
};

}  // namespace inferfuse::importer
