#include "runtime/quantisation/error_meter.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "graph/tensors/element.h"

namespace inferfuse::quantisation {

void ErrorMeter::add(const NamedTensors& actual, const NamedTensors& expected) {
  for (const auto& [name, tensor] : expected) {
    Sums& sums = sums_[name];
    sums.is_floating = is_floating(tensor.type());
    const bool matches = actual.at(name).shape() == tensor.shape();
    const std::vector<double> wanted = to_doubles(tensor);
    const std::vector<double> got = matches ? to_doubles(actual.at(name)) : wanted;
    const auto larger = static_cast<double>(std::max(tensor.size(), actual.at(name).size()));
    sums.elements += larger;
    if (!matches) sums.unmatched += larger;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const bool is_same = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
      if (!is_same) sums.differences += sums.is_floating ? (got[i] - wanted[i]) * (got[i] - wanted[i]) : 1;
      if (!std::isfinite(wanted[i])) continue;
      // Welford's update, which a large mean does not spoil.
      const double distance = wanted[i] - sums.mean;
      sums.mean += distance / ++sums.count;
      sums.deviations += distance * (wanted[i] - sums.mean);
    }
  }
}

OutputError ErrorMeter::worst() const {
  OutputError worst;
  for (const auto& [name, sums] : sums_) {
    const auto ratio = [](double part, double whole) { return part == 0 ? 0 : part / whole; };
    // A single number, or a constant, has only its size to be measured by.
    const double spread = sums.deviations > 0 ? sums.deviations : sums.count * sums.mean * sums.mean;
    const double share =
        ratio(sums.differences, sums.is_floating ? spread : sums.count) + ratio(sums.unmatched, sums.elements);
    const double error = std::isnan(share)  ? std::numeric_limits<double>::infinity()
                         : sums.is_floating ? std::sqrt(share)
                                            : share;
    if (worst.output.empty() || error > worst.error) worst = {error, name};
  }
  return worst;
}

}  // namespace inferfuse::quantisation
