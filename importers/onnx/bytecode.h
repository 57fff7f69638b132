// A model as a flat list of instructions on numbered slots. Functions are inlined, and If, Loop and Scan are jumps,
// so the whole state of a lowering is a position and the slots: it can stop and resume anywhere, even inside a loop.
#pragma once

#include <limits>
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

Slots join(Slots first, const Slots& second);

struct Instruction {
  const OnnxOperator* op = nullptr;
  const OnnxNode* node = nullptr;
  /// The node that it is part of, as a position in Bytecode::origins.
  int origin = 0;
  std::int64_t opset = 0;
  /// The node's attributes, with references to a function's resolved.
  std::map<std::string_view, const Attribute*> attributes;
  Slots inputs;
  Slots outputs;
  /// The instruction that follows if it jumps.
  std::size_t target = 0;
  /// Nothing reads more than so many leading rows of its result.
  std::int64_t rows_wanted = std::numeric_limits<std::int64_t>::max();
  /// Whether it is a quantiser that is likely to be given NaN.
  bool meets_nan = false;
};

/// The parts of one Loop or Scan.
struct LoopCode {
  /// The positions of the body's first instruction, of the one after its last, and of the first after the loop.
  std::size_t body = 0;
  std::size_t body_end = 0;
  std::size_t exit = 0;
  Slot trip = no_slot;
  Slot count = no_slot;
  /// Whether the state starts with a condition for the next trip.
  bool is_conditional = false;
  /// The values that each trip hands to the next.
  Slots state;
  /// Tensors with the trips along their first axes, and where the body finds their slices.
  Slots scanned;
  Slots slices;
  /// Whatever else the body reads from outside.
  Slots captures;
  /// The body's outputs: the next state, and then the stacks to collect.
  Slots results;
  /// For each of the latter, the values so far, as a sequence of stacks.
  Slots collected;
};

/// A node that has a name of its own in plans and reports. Those in a function go by the name of its call.
struct Origin {
  const OnnxNode* node = nullptr;
  std::optional<int> parent;
};

struct SlotInfo {
  /// Set if the slot always holds this, unless it is an optional input that is fed.
  std::optional<Constant> constant;
  /// The first and the last instruction before which its contents may still be needed.
  std::size_t live_from = 0;
  std::size_t live_to = 0;
  /// Whether its floats may end up in an angle, a position or a box.
  bool may_be_coordinate = false;
};

struct Bytecode {
  std::vector<Instruction> instructions;
  std::vector<SlotInfo> slots;
  /// By the position of the instruction with which each trip starts.
  std::map<std::size_t, LoopCode> loops;
  std::vector<Origin> origins;
  Slots inputs;
  /// They hold their constants unless they are fed.
  Slots optional_inputs;
  Slots outputs;
};

/// The bytecode points into `file`. Throws one error that lists everything unsupported.
Bytecode make_bytecode(const OnnxFile& file);

}  // namespace inferfuse::importer
