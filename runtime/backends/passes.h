// The passes that each back end runs. Each lists them in its own passes.cpp.
#pragma once

#include "graph/rewriting/optimise.h"

namespace inferfuse {

/// With VNNI, more products are faster on integers.
Passes cpu_passes(bool has_vnni = true);
Passes cuda_passes(bool has_clusters = false);

/// The passes of any back end, each once.
std::vector<std::string_view> pass_names();
/// The rules of any back end, each once.
std::vector<std::string_view> rule_names();

}  // namespace inferfuse
