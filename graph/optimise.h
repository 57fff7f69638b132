#pragma once

#include "graph/rewrite.h"

namespace inferfuse {

/// Simplifies and fuses the graph. Afterwards each node that is not a view or a concatenation is one kernel.
void optimise(Graph& graph, const RewriteOptions& options);

}  // namespace inferfuse
