// A model that ranks, thresholds or suppresses by score makes choices, and rounding may tip one that is close. All that
// follows then differs from the reference, though nothing is wrong. So verification lets the reference make the same
// choices as the device, wherever its own scores allow them within the tolerance.
#pragma once

#include "graph/ir/graph.h"

namespace inferfuse {

/// The results of the graph's sorts, suppressions, arg-extremes and truncations to whole numbers, and of the
/// comparisons that decide a compaction.
Values find_choices(const Graph& graph);

/// A copy of the graph, for the reference evaluation alone, that takes `choices` in place of its own where they are
/// close calls. They are the device's values for find_choices().
std::unique_ptr<Graph> follow_close_calls(const Graph& graph, Tensors choices, double tolerance);

}  // namespace inferfuse
