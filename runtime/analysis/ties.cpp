#include "runtime/analysis/ties.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "graph/operators/fused.h"
#include "graph/operators/pointwise.h"
#include "graph/tensors/element.h"
#include "runtime/analysis/difference.h"

namespace inferfuse {

int count_roundings(const Node& node) {
  if (const auto* pointwise = node.as<Pointwise>())
    return static_cast<int>(std::ranges::count_if(pointwise->expression.steps(),
                                                  [](const Step& step) { return quantiser_step(step) > 0; }));
  int count = 0;
  if (const auto* fused = node.as<Fused>()) {
    for (const Node& member : fused->body->nodes()) count += count_roundings(member);
  }
  return count;
}

bool differs_by_ties(const Tensor& stored, Value value, ValueTable& operands, double tolerance) {
  const int roundings = count_roundings(*value.node);
  if (roundings == 0) return false;
  const Tensor exact = operands.evaluate(*value.node)[value.index];
  const std::vector<double> got = to_doubles(stored);
  const std::vector<double> wanted = to_doubles(exact);
  const double noise = tolerance * largest_magnitude(exact);
  std::vector<std::size_t> unexplained;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool is_same = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    if (!is_same && !(std::abs(got[i] - wanted[i]) <= noise)) unexplained.push_back(i);
  }

  // An element is explained if nudging what is rounded moves it about as far. All roundings are nudged, and then each
  // alone, since two may cancel.
  const double near_tie = std::min(255 * std::min(tolerance, 1.0), 0.45);
  for (int rounding = Nudge::all; rounding < (roundings > 1 ? roundings : 0); ++rounding) {
    for (const double amount : {-near_tie, near_tie}) {
      if (unexplained.empty()) return true;
      const std::vector<double> moved = to_doubles(operands.evaluate(*value.node, {amount, rounding})[value.index]);
      std::erase_if(unexplained, [&](std::size_t i) {
        return std::abs(got[i] - wanted[i]) <= 1.5 * std::abs(moved[i] - wanted[i]) + noise;
      });
    }
  }
  return unexplained.empty();
}

}  // namespace inferfuse
