#pragma once

#include "graph/ir/graph.h"

namespace inferfuse::importer {

/// Normalises each sample's groups of channels in `x`, [batch, channels, ...], with no scale or shift.
Value normalize_groups(Value x, std::int64_t groups, float epsilon);

}  // namespace inferfuse::importer
