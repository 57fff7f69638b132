// What needs float32's digits or range because of what the model does with it, whatever the data.
#pragma once

#include <set>

#include "graph/ir/graph.h"

namespace inferfuse {

/// Values whose absolute error matters, and not their relative one: angles on their way to a sine, coordinates on their
/// way to an index, and boxes. They go back to the last layer that they came from.
std::set<Value> find_coordinates(const Graph& graph);

/// The products that do arithmetic on such values, and those that make or filter a spectrum, as opposed to the
/// layers of a network. The graph has no Fused nodes yet.
Origins find_exact_products(const Graph& graph);

}  // namespace inferfuse
