// Nodes as formulas for people to read.
#pragma once

#include "graph/ir/graph.h"

namespace inferfuse {

struct FormulaStyle {
  /// Names a constant, or an input of the node.
  std::function<std::string(Value)> name;
  /// Whether operators show their attributes, as in "softmax{axes=[1]}(x0)".
  bool attributes = false;
};

/// Such as "t0 = conv(x0, w0) + w1; t0 * sigmoid(t0)". What is used twice gets a name.
std::string formula_of(const Node& node, const FormulaStyle& style);
/// Likewise, with activations named x0, x1, ... and constants w0, w1, ...
std::string formula_of(const Node& node);

}  // namespace inferfuse
