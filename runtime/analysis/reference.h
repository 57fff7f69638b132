// The reference that verification trusts: each operator's plain evaluation, with 16-bit floats widened to float32.
#pragma once

#include <map>

#include "graph/expressions/expression.h"
#include "graph/ir/graph.h"

namespace inferfuse {

std::vector<Tensor> evaluate_in_float32(const Graph& graph, Tensors inputs);

/// For a step that quantises, about the distance between two of its levels; otherwise 0.
double quantiser_step(const Step& step);

/// Adds `amount` levels to what a node's work quantises: in the step of this number, or in all.
struct Nudge {
  static constexpr int all = -1;

  double amount = 0;
  int rounding = all;
};

/// The contents of a graph's values, which are evaluated on demand and kept. The graph may be rewritten meanwhile.
class ValueTable {
 public:
  ValueTable(const Graph& graph, Tensors inputs);

  Tensor of(Value value);
  /// Evaluates the node on the table's values for its inputs.
  std::vector<Tensor> evaluate(const Node& node, Nudge nudge = {});
  void set(Value value, const Tensor& tensor);
  /// Forgets all that was computed from the value.
  void forget_dependents(Value value);
  /// Frees the values of nodes that have left the graph.
  void forget_erased(const Graph& graph);

 private:
  /// By a node's serial and then its result's number, since a new node may take an erased one's address.
  std::map<std::int64_t, std::map<int, Tensor>> tensors_;
};

}  // namespace inferfuse
