#pragma once

#include <algorithm>
#include <map>
#include <type_traits>
#include <vector>

namespace inferfuse::cuda {

/// Up to `count` tilings that are worth timing, by the `cycles` that a model expects of each. Each one taken makes the
/// next of its `kind` look slower by `handicap`, so that an error of the model about a whole kind cannot hide the
/// winner.
template <class Tiling, class Kind>
std::vector<Tiling> shortlist(std::vector<Tiling> tilings, std::size_t count, double handicap, const Kind& kind) {
  if (count == 1 && !tilings.empty()) return {std::ranges::min(tilings, {}, &Tiling::cycles)};
  std::ranges::stable_sort(tilings, {}, &Tiling::cycles);
  std::map<std::invoke_result_t<Kind, Tiling>, int> taken;
  for (Tiling& tiling : tilings) tiling.cycles *= 1 + handicap * taken[kind(tiling)]++;
  std::ranges::stable_sort(tilings, {}, &Tiling::cycles);
  tilings.resize(std::min(count, tilings.size()));
  return tilings;
}

}  // namespace inferfuse::cuda
