#pragma once

#include <string>

#include "graph/ir/graph.h"

namespace inferfuse::importer {

/// NumPy's einsum, as matrix products from left to right.
Value einsum(std::string equation, const Values& operands);

}  // namespace inferfuse::importer
