#pragma once

#include <cstddef>
#include <vector>

namespace inferfuse::cuda {

constexpr int max_streams = 4;

/// Where a launch stands in a CUDA graph. Launches on one stream run in order, and streams run side by side.
struct StreamOrder {
  int stream = 0;
  /// The positions of the earlier launches, in other streams, that must end before it starts.
  std::vector<std::size_t> awaited;

  bool operator==(const StreamOrder&) const = default;
};

}  // namespace inferfuse::cuda
