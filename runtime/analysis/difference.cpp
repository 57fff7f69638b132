#include "runtime/analysis/difference.h"

#include <algorithm>
#include <cmath>

#include "graph/tensors/element.h"

namespace inferfuse {

Difference difference(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return {INFINITY, INFINITY};
  const std::vector<double> got = to_doubles(actual);
  const std::vector<double> wanted = to_doubles(expected);
  Difference result;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const bool finite = std::isfinite(got[i]) && std::isfinite(wanted[i]);
    result.non_finite += finite ? 0 : 1;
    result.absolute = std::max(result.absolute, finite ? std::abs(got[i] - wanted[i]) : INFINITY);
  }
  // A double cannot tell large integers apart.
  const bool are_integers = !is_floating(actual.type()) && !is_floating(expected.type());
  if (result.absolute == 0 && are_integers && to_integers(actual) != to_integers(expected)) result.absolute = 1;
  // Beside an expected tensor of zeros, rounding noise would be infinitely wrong.
  constexpr double least_scale = 1e-6;
  result.relative = result.absolute / std::max(largest_magnitude(expected), least_scale);
  return result;
}

double largest_magnitude(const Tensor& tensor) {
  double largest = 0;
  for (const double value : to_doubles(tensor)) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

}  // namespace inferfuse
