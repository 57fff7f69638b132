// Parts of attention as exporters write them.
#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace inferfuse::rules {

/// How many nodes are followed in search of the next part of an attention. A quantiser takes seven.
constexpr std::size_t max_path_length = 32;

bool is_float_matmul(Value value);
/// Whether it is pointwise work without other operands.
bool maps_each_element(const Node& node);
bool is_row_softmax(const Node& node);
/// Whether it is a reshape or a transpose.
bool rearranges(const Node& node);
/// The `p` of `where(p != p, 0, p)`.
std::optional<Value> match_nan_guard(Value value);

}  // namespace inferfuse::rules
