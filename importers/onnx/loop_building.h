// Turns Loop and Scan into jumps around their bodies.
#pragma once

#include <functional>
#include <set>

#include "importers/onnx/assembler.h"

namespace inferfuse::importer {

struct LoopBody {
  const OnnxGraph& graph;
  /// Emits the graph's nodes for these inputs, and returns its outputs.
  std::function<Slots(const Slots& inputs)> add;
  /// The places of AppendedLists among those outputs. They leave the state, and the body gives stacks for them.
  std::set<std::size_t> lists;
};

// Each returns a slot for each of the node's outputs.
Slots add_loop(Assembler& assembler, const Instruction& call, const LoopBody& body);
Slots add_scan(Assembler& assembler, const Instruction& call, const LoopBody& body);

}  // namespace inferfuse::importer
