#include "runtime/quantisation/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

#include "graph/support/fail.h"

namespace inferfuse::quantisation {
namespace {

constexpr int dropped_bits = 16;
constexpr std::uint32_t bin_count = 1U << (32 - dropped_bits);

void check_finite(float value) {
  if (!std::isfinite(value)) invalid("it holds {}", value);
}

}  // namespace

void Histogram::add(std::span<const float> values) {
  counts_.resize(bin_count);
  for (const float value : values) {
    check_finite(value);
    ++counts_[std::bit_cast<std::uint32_t>(value) >> dropped_bits];
  }
}

Range Histogram::best_range(bool symmetric) const {
  // Each bin stands for the value at its far end. Zero is exact in any range.
  std::vector<std::pair<float, double>> bins;
  Range whole;
  for (std::uint32_t bin = 0; bin < counts_.size(); ++bin) {
    const auto value = std::bit_cast<float>(((bin + 1) << dropped_bits) - 1);
    if (counts_[bin] == 0 || !std::isnormal(value)) continue;
    bins.emplace_back(value, counts_[bin]);
    whole = {std::min(whole.low, value), std::max(whole.high, value)};
  }
  if (symmetric && whole.low < 0) whole = {-whole.magnitude(), whole.magnitude()};

  Range best = whole;
  double least_error = std::numeric_limits<double>::infinity();
  constexpr int candidates = 100;
  for (int candidate = candidates; candidate > 0; --candidate) {
    const float bound = whole.magnitude() / candidates * static_cast<float>(candidate);
    const Range range{std::max(whole.low, -bound), std::min(whole.high, bound)};
    const double step = (static_cast<double>(range.high) - range.low) / 255;
    double error = 0;
    for (const auto& [value, count] : bins) {
      const double clipped = value - std::clamp(value, range.low, range.high);
      error += count * (clipped * clipped + std::min(static_cast<double>(value) * value, step * step / 12));
    }
    if (error >= least_error) continue;
    least_error = error;
    best = range;
  }
  return best;
}

void Channels::add(const Tensor& floats, std::size_t axis) {
  const std::span<const std::int64_t> shape = floats.shape();
  const auto channels = static_cast<std::size_t>(shape[axis]);
  const std::int64_t run =
      std::accumulate(shape.subspan(axis + 1).begin(), shape.end(), std::int64_t{1}, std::multiplies());
  ranges.resize(channels);
  sums.resize(channels);
  squares.resize(channels);
  count += static_cast<double>(floats.size()) / static_cast<double>(channels);
  const std::span<const float> values = floats.elements<float>();
  for (std::size_t start = 0, channel = 0; start < values.size(); start += run, channel = (channel + 1) % channels) {
    for (const float value : values.subspan(start, run)) {
      check_finite(value);
      ranges[channel] = {std::min(ranges[channel].low, value), std::max(ranges[channel].high, value)};
      sums[channel] += value;
      squares[channel] += static_cast<double>(value) * value;
    }
  }
}

void Channels::scale(std::span<const float> factors) {
  for (std::size_t channel = 0; channel < factors.size(); ++channel) {
    const float factor = factors[channel];
    ranges[channel] = {ranges[channel].low * factor, ranges[channel].high * factor};
    sums[channel] *= factor;
    squares[channel] *= factor * factor;
  }
}

}  // namespace inferfuse::quantisation
