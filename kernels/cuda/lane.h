#pragma once

#include <cstddef>
#include <vector>

namespace inferfuse::cuda {

constexpr int max_lanes = 4;

/// Where a launch stands in a CUDA graph. Launches in one lane run in order, as on a stream, and lanes side by side.
struct Lane {
  int number = 0;
  /// The positions of the earlier launches, in other lanes, that must end before it starts.
  std::vector<std::size_t> awaited;

  bool operator==(const Lane&) const = default;
};

}  // namespace inferfuse::cuda
