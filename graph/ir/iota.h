#pragma once

#include "graph/ir/graph.h"

namespace inferfuse {

/// The int64 numbers 0, 1, ..., count - 1.
Value count_up(Graph& graph, Size count);

}  // namespace inferfuse
