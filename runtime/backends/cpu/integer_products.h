#pragma once

#include "graph/rewriting/rewrite.h"

namespace inferfuse::cpu {

/// Rewrites the convolutions and matrix products of 8-bit integers to compute in float32, in parts so short that no sum
/// is ever rounded. Returns whether there were any. Its pointwise nodes must not have been merged yet.
bool compute_integer_products_in_floats(Graph& graph, const RewriteOptions& options);

}  // namespace inferfuse::cpu
