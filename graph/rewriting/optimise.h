#pragma once

#include "graph/rewriting/rewrite.h"

namespace inferfuse {

/// Rules that run together until none applies.
struct Pass {
  std::string_view name;
  std::vector<Rule> rules;
  /// Whether nodes that apply the same operator to the same values then become one.
  bool then_merges = false;
};

using Passes = std::vector<Pass>;

/// The name under which that merging is disabled, like a rule.
constexpr std::string_view merge_common_rule = "merge-common-nodes";

/// Simplifies and fuses the graph by a back end's passes. Afterwards each node that is not a view or a concatenation
/// is one kernel.
void optimise(Graph& graph, const Passes& passes, const RewriteOptions& options);

}  // namespace inferfuse
