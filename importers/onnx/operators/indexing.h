#pragma once

#include "graph/ir/graph.h"

namespace inferfuse::importer {

/// The indices as int64 that count from the start. One outside the axis makes the run fail.
Value checked_indices(Value indices, Size extent);

/// For each index, the element of `x` at the same position but for that index along `axis`.
Value gather_along(Value x, std::int64_t axis, Value indices);

}  // namespace inferfuse::importer
