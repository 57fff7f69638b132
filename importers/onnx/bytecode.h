// A model as a flat list of instructions on numbered slots. Functions are inlined, and If, Loop and Scan are jumps,
// so the whole state of a lowering is a position and the slots: it can stop and resume anywhere, even inside a loop.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "importers/onnx/file/syntax.h"

namespace inferfuse::importer {

struct OnnxOperator;

using Slot = int;
using Slots = std::vector<Slot>;
/// An optional input or output that is left out.
constexpr Slot no_slot = -1;

struct Instruction {
  const OnnxOperator* op = nullptr;
  const OnnxNode* node = nullptr;
  /// The position of the main graph's node that it is part of.
  int origin = 0;
  std::int64_t opset = 0;
  /// The node's attributes, with references to a function's resolved.
  std::map<std::string_view, const Attribute*> attributes;
  Slots inputs;
  Slots outputs;
  /// The instruction that follows if it jumps.
  std::size_t target = 0;
};

struct SlotInfo {
  /// Set if the slot always holds this, unless it is an optional input that is fed.
  std::optional<Constant> constant;
  /// The first and the last instruction before which its contents may still be needed.
  std::size_t live_from = 0;
  std::size_t live_to = 0;
};

struct Bytecode {
  std::vector<Instruction> instructions;
  std::vector<SlotInfo> slots;
  Slots inputs;
  /// They hold their constants unless they are fed.
  Slots optional_inputs;
  Slots outputs;
};

/// The bytecode points into `file`. Throws one error that lists everything unsupported.
Bytecode make_bytecode(const OnnxFile& file);

}  // namespace inferfuse::importer
