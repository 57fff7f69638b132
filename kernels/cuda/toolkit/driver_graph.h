// CUDA graphs that are built node by node. Capturing a stream would be shorter, but while any stream captures, a thread
// that synchronises the device gets an error, and spoils the capture.
#pragma once

#include "kernels/cuda/toolkit/driver.h"

namespace inferfuse::cuda {

struct RecordedGraph {
  /// Owns the nodes.
  std::shared_ptr<CUgraph_st> graph;
  std::shared_ptr<CUgraphExec_st> executable;
  /// One for each launch.
  std::vector<CUgraphNode> nodes;
};

/// What a Recording's handle points to, in order: graphs, and between them the libraries' launches that none holds.
using RecordedParts = std::vector<std::variant<RecordedGraph, Launch>>;

/// The graph, not yet instantiated, of launches that call no library. The context is current.
RecordedGraph build_graph(std::span<const Launch> launches, const SharedContext& context);

RecordedGraph instantiated(RecordedGraph recorded, const SharedContext& context);
/// Graphs for our own launches, with the libraries' between them, all in one stream.
RecordedParts record_around_libraries(std::span<const Launch> launches, const SharedContext& context);

/// Gives the node at that position among all launches the launch's arguments and grid. It keeps its cluster's size and
/// its edges.
void patch_graph(const RecordedParts& parts, std::size_t position, const Launch& launch);

}  // namespace inferfuse::cuda
