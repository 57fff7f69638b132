// A graph as two: the nodes that a free size touches, and the others. In a decoder's step, most are the latter.
#pragma once

#include <memory>
#include <vector>

#include "graph/ir/graph.h"

namespace inferfuse::cpu {

struct GraphPart {
  /// It takes some of the whole's inputs, and then what the other part hands over. Likewise it gives some of the
  /// whole's outputs, and then what it hands over itself. What is handed over has no free size.
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  /// The numbers that those first inputs and outputs have in the whole.
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  /// For each node that has an operator, in order, its place in the whole's order.
  std::vector<std::size_t> ranks;
};

struct SplitGraph {
  GraphPart fixed;
  GraphPart varying;
};

SplitGraph split_by_sizes(const Graph& whole);

}  // namespace inferfuse::cpu
