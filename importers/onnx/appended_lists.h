// A scripted loop that appends to a list, which is then stacked or concatenated, is exported with a sequence in its
// state. Such a list can be collected like a scan output instead, so that the loop's body is planned only once.
#pragma once

#include <vector>

#include "importers/onnx/file/syntax.h"

namespace inferfuse::importer {

/// A sequence that enters a Loop empty, gets one tensor at its end in each trip, and is used for nothing but a join.
struct AppendedList {
  const OnnxNode* loop;
  /// Its place among the outputs of the loop's body.
  std::size_t result;
  /// The body's SequenceInsert, and the ConcatFromSequence after the loop.
  const OnnxNode* append;
  const OnnxNode* join;
};

/// Those of the graph's own Loop nodes.
std::vector<AppendedList> find_appended_lists(const OnnxGraph& graph);

}  // namespace inferfuse::importer
