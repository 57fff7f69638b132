#pragma once

#include "importers/onnx/file/syntax.h"

namespace inferfuse::importer {

/// Puts the nodes in an order that can be run, keeping one that already can, and finds the graph's captures.
/// Subgraphs must have been sorted. Throws on a cycle, or if a name is defined twice.
void sort_nodes(OnnxGraph& graph);

}  // namespace inferfuse::importer
