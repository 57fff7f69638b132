// A graph in parts: the nodes that no free size touches, and groups of the others. In a decoder's step, most nodes are
// of the first kind, and the others are the same few in each layer.
#pragma once

#include <memory>
#include <vector>

#include "graph/ir/graph.h"

namespace inferfuse::cpu {

/// The values that pass between parts are numbered, after the whole's inputs.
using Crossing = std::size_t;

struct GraphPart {
  /// It gives some of the whole's outputs, then what it delivers, and then what it lends.
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  /// One for each of its inputs.
  std::vector<Crossing> takes;
  /// The numbers that its first outputs have in the whole.
  std::vector<std::size_t> outputs;
  /// The results that the fixed part reads.
  std::vector<Crossing> delivers;
  /// The results that only varying parts read.
  std::vector<Crossing> lends;
  /// For each node, its place in the whole's order, and its origins.
  std::vector<int> ranks;
  std::shared_ptr<std::vector<Origins>> origins = std::make_shared<std::vector<Origins>>();
  /// Varying parts of one kind are the same graph, constants included.
  std::size_t kind = 0;
};

struct SplitGraph {
  std::vector<SizedType> inputs;
  std::size_t output_count = 0;
  std::size_t crossing_count = 0;
  int last_rank = 0;
  GraphPart fixed;
  /// Each but the first has others of its kind, and lends nothing. The first has all the nodes that are left.
  std::vector<GraphPart> varying;
};

SplitGraph split_by_sizes(const Graph& whole);

}  // namespace inferfuse::cpu
