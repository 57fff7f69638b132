#include "runtime/quantisation/tied_scales.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace inferfuse::quantisation {
namespace {

/// The expected sum of the squares of the inputs that one filter meets.
double input_energy(const Summand& summand) {
  const std::vector<double>& squares = summand.input.squares;
  const std::int64_t taps = summand.filters.depth / std::ssize(squares);
  return std::accumulate(squares.begin(), squares.end(), 0.0) / std::max(summand.input.count, 1.0) *
         static_cast<double>(taps);
}

}  // namespace

std::optional<std::array<std::vector<float>, 2>> tie_scales(const std::array<Summand, 2>& summands,
                                                            float result_scale) {
  // As much as if that result had 7 bits.
  constexpr double most_noise = 4;
  const std::array own{filter_scales(summands[0].filters, largest_int8),
                       filter_scales(summands[1].filters, largest_int8)};
  std::array tied = own;
  // Rounding adds a variance in proportion to the square of its step.
  double noise = 0;
  for (std::size_t side = 0; side < 2; ++side) {
    const double energy = input_energy(summands.at(side));
    for (std::size_t filter = 0; filter < own[0].size(); ++filter) {
      const double unit =
          std::max(double{own[0][filter]} * summands[0].input_scale, double{own[1][filter]} * summands[1].input_scale);
      const float scale = tied.at(side)[filter] = static_cast<float>(unit / summands.at(side).input_scale);
      noise += (std::pow(scale, 2) - std::pow(own.at(side)[filter], 2)) * energy;
    }
  }
  const double saved = std::pow(result_scale, 2) * static_cast<double>(own[0].size());
  return noise <= most_noise * saved ? std::optional(tied) : std::nullopt;
}

}  // namespace inferfuse::quantisation
