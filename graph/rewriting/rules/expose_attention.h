// Parts of attention as exporters write them.
#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace inferfuse::rules {

bool is_row_softmax(const Node& node);
/// Whether it is a reshape or a transpose.
bool rearranges(const Node& node);
/// The `p` of `where(p != p, 0, p)`.
std::optional<Value> match_nan_guard(Value value);

}  // namespace inferfuse::rules
