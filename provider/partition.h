#pragma once

#include <functional>
#include <vector>

#include "provider/plugin.h"

namespace inferfuse::provider {

/// Deals the nodes that inferfuse can take into as few groups as it can. No path leaves a group and comes back to it.
std::vector<Nodes> partition(const Nodes& nodes, const std::function<bool(Ort::ConstNode)>& is_supported);

}  // namespace inferfuse::provider
