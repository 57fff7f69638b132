#pragma once

#include "graph/rewrite.h"

namespace inferfuse {

/// Simplifies and fuses the graph. Afterwards each node that is not a view or a concatenation is one kernel.
void optimise(Graph& graph, const RewriteOptions& options);

/// Its passes, in order.
std::vector<std::string_view> pass_names();
/// Its rules, each once.
std::vector<std::string_view> rule_names();

}  // namespace inferfuse
