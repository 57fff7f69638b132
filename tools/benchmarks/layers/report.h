#pragma once

#include <optional>
#include <vector>

#include "tools/benchmarks/layers/contest.h"

namespace inferfuse::benchmark {

/// Prints a table for each model and precision, then the geometric means. A layer has no outcome if its process failed.
/// Returns whether each layer was timed on both sides, and got the same answer from them.
bool print_report(const std::vector<ListedLayer>& layers, const std::vector<std::optional<Outcome>>& outcomes,
                  double bytes_per_second);

}  // namespace inferfuse::benchmark
