#include "runtime/quantisation/smoothing.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace inferfuse::quantisation {
namespace {

/// As shares of the largest. A column that the samples hardly used may be used later, and must not be clipped then.
std::vector<float> as_shares(std::vector<float> magnitudes) {
  constexpr float least_share = 1.0F / 64;
  const float largest = std::ranges::max(magnitudes);
  for (float& magnitude : magnitudes)
    magnitude = std::isnormal(largest) ? std::max(magnitude / largest, least_share) : 1;
  return magnitudes;
}

/// How large each column may get. A few samples show its spread far better than its extremes.
std::vector<float> reaches(const Channels& input) {
  constexpr double deviations = 8;
  std::vector<float> result(input.ranges.size());
  for (std::size_t column = 0; column < result.size(); ++column) {
    const double spread = deviations * std::sqrt(input.squares[column] / std::max(input.count, 1.0));
    result[column] = std::max(input.ranges[column].magnitude(), static_cast<float>(spread));
  }
  return result;
}

/// What the weights that meet one column of the input have.
struct WeightColumns {
  explicit WeightColumns(const std::vector<Filters>& layers) : largest(layers[0].depth), squares(layers[0].depth) {
    for (const Filters& filters : layers) {
      for (std::int64_t filter = 0; filter < filters.rows; ++filter) {
        for (std::size_t column = 0; const float weight : filters.row(filter)) {
          largest[column] = std::max(largest[column], std::abs(weight));
          squares[column++] += static_cast<double>(weight) * weight;
        }
      }
    }
  }

  std::vector<float> largest;
  std::vector<double> squares;
};

/// The variance that rounding both operands to 8-bit integers adds to the results, summed over the filters.
double rounding_noise(const Channels& input, const std::vector<Filters>& layers, const WeightColumns& weights,
                      const std::vector<float>& factors) {
  const auto noise_of_step = [](double step) { return step * step / 12; };
  Channels smoothed = input;
  smoothed.scale(factors);
  const double low = std::ranges::min(smoothed.ranges, {}, &Range::low).low;
  const double high = std::ranges::max(smoothed.ranges, {}, &Range::high).high;

  double noise = 0;
  double variances = 0;
  for (std::size_t column = 0; column < factors.size(); ++column) {
    const double square = smoothed.squares[column] / input.count;
    noise += std::min(noise_of_step((high - low) / 255), square) * weights.squares[column] / factors[column] /
             factors[column];
    // The weights' errors cancel on the mean.
    variances += square - std::pow(smoothed.sums[column] / input.count, 2);
  }
  for (const Filters& filters : layers) {
    for (std::int64_t filter = 0; filter < filters.rows; ++filter) {
      float largest = 0;
      for (std::size_t column = 0; const float weight : filters.row(filter))
        largest = std::max(largest, std::abs(weight) / factors[column++]);
      noise += noise_of_step(largest / largest_int8) * variances;
    }
  }
  return noise;
}

}  // namespace

std::vector<float> smoothing_factors(const Channels& input, const std::vector<Filters>& layers, bool for_integers) {
  const WeightColumns weights(layers);
  const std::vector<float> weight_shares = as_shares(weights.largest);
  const std::vector<float> input_shares = as_shares(reaches(input));
  const auto moving = [&](float share) {
    std::vector<float> factors(input_shares.size());
    for (std::size_t column = 0; column < factors.size(); ++column)
      factors[column] = std::pow(weight_shares[column], 1 - share) / std::pow(input_shares[column], share);
    return factors;
  };
  std::vector<float> best = moving(0.5F);
  if (!for_integers) return best;
  double least_noise = rounding_noise(input, layers, weights, best);
  for (const float share : {0.3F, 0.4F, 0.6F, 0.7F}) {
    std::vector<float> factors = moving(share);
    // The more moves, the more columns come near the end of the range, where other inputs than the samples are clipped.
    const double caution = share > 0.6F ? 2 : 1;
    const double noise = caution * rounding_noise(input, layers, weights, factors);
    if (!(noise < least_noise)) continue;
    least_noise = noise;
    best = std::move(factors);
  }
  return best;
}

}  // namespace inferfuse::quantisation
