// Heads are [batch, heads, positions, size].
#pragma once

#include "graph/ir/graph.h"

namespace inferfuse::importer {

/// From [batch, positions, heads * size].
Value split_heads(Value x, std::int64_t heads);
Value merge_heads(Value x);

/// A rotary embedding of the first features of each head. The cosines and sines are [batch or 1, positions, pairs].
/// Pairs are neighbours if `interleaved`, and otherwise half of those features apart.
Value rotate(Value heads, Value cosines, Value sines, bool interleaved);

}  // namespace inferfuse::importer
