#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "kernels/cuda/gpu.h"

namespace inferfuse::cuda {

/// How many milliseconds longer the work that `a` enqueues takes than that of `b`. They take turns, which cancels any
/// drift of the GPU's clocks.
inline double median_difference(Stream& stream, int pairs, const std::function<void()>& a,
                                const std::function<void()>& b) {
  const std::vector<double> times = stream.time(2 + 2 * pairs, [&](int turn) { turn % 2 == 0 ? a() : b(); });
  std::vector<double> differences;
  for (std::size_t turn = 2; turn < times.size(); turn += 2) differences.push_back(times[turn] - times[turn + 1]);
  std::ranges::sort(differences);
  return differences[differences.size() / 2];
}

}  // namespace inferfuse::cuda
