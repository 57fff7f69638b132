#include "runtime/quantisation/weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "graph/support/fail.h"
#include "graph/support/parallel.h"

namespace inferfuse::quantisation {
namespace {

using Block = std::array<float, block_size>;

constexpr int int4_zero = 8;

/// From 0 to 15.
int int4_code(float weight, float inverse_scale) {
  return static_cast<int>(std::min(std::max(weight * inverse_scale + (int4_zero + 0.5F), 0.0F), 15.0F));
}

float largest_in(std::span<const float> weights) {
  return *std::ranges::max_element(weights, {}, [](float weight) { return std::abs(weight); });
}

/// Tries to put the largest weight at several places around the code -8, which has no positive twin. Each way of
/// rounding then gets its best scale, by least squares.
float best_scale(const Block& weights, const Block& importance) {
  const float largest = largest_in(weights);
  if (!std::isnormal(largest / 16)) return 0;
  float best = largest / -int4_zero;
  float most_explained = 0;
  for (const float place : {-8.0F, -6.8F, -7.1F, -7.4F, -7.7F, -8.3F, -8.6F, -9.0F}) {
    float products = 0;
    float squares = 0;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const auto steps = static_cast<float>(int4_code(weights[i], place / largest) - int4_zero);
      products += importance[i] * steps * weights[i];
      squares += importance[i] * steps * steps;
    }
    if (products * products <= most_explained * squares) continue;
    most_explained = products * products / squares;
    best = products / squares;
  }
  return best;
}

/// Rounds a scale away from 0 to a number of float16, so that a GPU can read it as that. It leaves the scales of a
/// filter whose `largest` weight is too small or too large for that type.
float shortened(float scale, float largest) {
  if (largest != 0 && (std::abs(largest) < 0x1p-12F || std::abs(largest) > 0x1p15F)) return scale;
  const float unit = std::ldexp(1.0F, std::max(std::ilogb(scale), -14) - 10);
  return std::copysign(std::ceil(std::abs(scale) / unit) * unit, scale);
}

/// Around 1. None is near 0, since other inputs than the samples may use any column.
std::vector<float> normalised(std::span<const double> importance, std::size_t size) {
  constexpr double floor = 0.05;
  std::vector<float> result(size, 1);
  const double total = std::accumulate(importance.begin(), importance.end(), 0.0);
  for (std::size_t i = 0; i < importance.size() && total > 0; ++i)
    result[i] = static_cast<float>(floor + importance[i] / total * static_cast<double>(importance.size()));
  return result;
}

/// `encode` gets a filter's number and its weights in steps, and gives their codes.
template <class Encode>
CodedWeights to_bytes(const Filters& filters, int axis, std::span<const float> scales, const Encode& encode) {
  const std::int64_t rows = filters.rows;
  const std::int64_t depth = filters.depth;
  CodedWeights result{{DataType::int8, axis == 0 ? Shape{rows, depth} : Shape{depth, rows}},
                      {DataType::float32, {rows}}};
  const std::span<std::int8_t> matrix = result.codes.elements<std::int8_t>();
  std::vector<float> steps(depth);
  std::vector<std::int8_t> codes(depth);
  for (std::int64_t filter = 0; filter < rows; ++filter) {
    const float scale = scales[filter];
    result.scales.elements<float>()[filter] = scale;
    std::ranges::transform(filters.row(filter), steps.begin(), [&](float weight) { return weight / scale; });
    encode(filter, steps, codes);
    for (std::int64_t term = 0; term < depth; ++term)
      matrix[axis == 0 ? filter * depth + term : term * rows + filter] = codes[term];
  }
  return result;
}

}  // namespace

Filters::Filters(const Tensor& weights, int axis)
    : rows(weights.shape()[axis]), depth(weights.size() / rows), values(weights.size()) {
  const Tensor floats = weights.cast(DataType::float32);
  const std::span<const float> from = floats.elements<float>();
  if (!std::ranges::all_of(from, [](float weight) { return std::isfinite(weight); }))
    invalid("it has a weight that is not finite");
  for (std::int64_t filter = 0; filter < rows; ++filter) {
    for (std::int64_t term = 0; term < depth; ++term)
      values[filter * depth + term] = from[axis == 0 ? filter * depth + term : term * rows + filter];
  }
}

float scale_for(float magnitude, float largest) {
  // The product of a weight's scale and an input's must be normal too.
  constexpr float least = 1e-18F;
  return std::max(magnitude / largest, least);
}

std::vector<float> filter_scales(const Filters& filters, float largest) {
  std::vector<float> scales(filters.rows);
  for (std::int64_t filter = 0; filter < filters.rows; ++filter)
    scales[filter] = scale_for(std::abs(largest_in(filters.row(filter))), largest);
  return scales;
}

std::uint8_t to_e4m3(float value) {
  constexpr int least_exponent = -6;
  constexpr int mantissa_bits = 3;
  const float magnitude = std::min(std::abs(value), largest_e4m3);
  const int exponent = std::max(std::ilogb(magnitude), least_exponent);
  // The leading 1, or a carry, adds to the exponent's field.
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent)));
  return static_cast<std::uint8_t>((value < 0 ? 0x80 : 0) + ((exponent - least_exponent) << mantissa_bits) + steps);
}

// Inputs that follow a ReLU have a large mean, so rounding errors add up to a shift of the filter's result, which harms
// more than their noise. Each weight leans against the shift so far, the more so the larger its channel's mean is
// beside its variance. A channel's taps see nearly the same input, so each also makes up for the error of the one
// before.
CodedWeights to_int8(const Filters& filters, int axis, const Channels& inputs, std::int64_t taps,
                     std::vector<float> scales) {
  if (scales.empty()) scales = filter_scales(filters, largest_int8);
  // The shift counts for less than the noise, since later weights can still undo it.
  constexpr double shift_share = 0.1;
  std::vector<double> means;
  std::vector<double> leanings;
  for (std::size_t channel = 0; channel < inputs.sums.size(); ++channel) {
    const double mean = means.emplace_back(inputs.sums[channel] / std::max(inputs.count, 1.0));
    const double variance = std::max(inputs.squares[channel] / std::max(inputs.count, 1.0) - mean * mean, 0.0);
    const double cost = variance + shift_share * mean * mean;
    leanings.push_back(cost > 0 ? shift_share * mean / cost : 0);
  }
  const std::int64_t group_channels = filters.depth / taps;
  const std::int64_t group_filters = filters.rows / (std::ssize(means) / group_channels);
  const auto encode = [&](std::int64_t filter, std::span<const float> steps, std::span<std::int8_t> codes) {
    double shift = 0;
    for (std::int64_t number = 0; number < group_channels; ++number) {
      const std::int64_t channel = filter / group_filters * group_channels + number;
      const double lean = std::clamp(shift * leanings[channel], -0.5, 0.5);
      double error = 0;
      for (std::int64_t term = number * taps; term < (number + 1) * taps; ++term) {
        const double wanted = std::clamp<double>(steps[term] - error - lean, -largest_int8, largest_int8);
        codes[term] = static_cast<std::int8_t>(std::lrint(wanted));
        error += static_cast<float>(codes[term]) - steps[term];
      }
      shift += error * means[channel];
    }
  };
  return to_bytes(filters, axis, scales, encode);
}

CodedWeights to_fp8(const Filters& filters, int axis) {
  return to_bytes(filters, axis, filter_scales(filters, largest_e4m3),
                  [](std::int64_t, std::span<const float> steps, std::span<std::int8_t> codes) {
                    std::ranges::transform(steps, codes.begin(),
                                           [](float step) { return static_cast<std::int8_t>(to_e4m3(step)); });
                  });
}

CodedWeights to_int4(const Filters& filters, std::span<const double> importance, int threads) {
  const std::int64_t blocks = (filters.depth + block_size - 1) / block_size;
  CodedWeights result{{DataType::uint8, {filters.rows, blocks, block_size / 2}},
                      {DataType::float32, {filters.rows * blocks}}};
  const std::span<std::uint8_t> codes = result.codes.elements<std::uint8_t>();
  const std::span<float> scales = result.scales.elements<float>();
  const std::vector<float> factors = normalised(importance, blocks * block_size);
  parallel_for(filters.rows, threads, [&](std::int64_t filter) {
    const float largest = largest_in(filters.row(filter));
    for (std::int64_t start = 0; start < filters.depth; start += block_size) {
      Block weights{};
      Block block_factors{};
      std::copy_n(&filters.row(filter)[start], std::min(block_size, filters.depth - start), weights.begin());
      std::copy_n(&factors[start], block_size, block_factors.begin());
      const std::int64_t block = filter * blocks + start / block_size;
      scales[block] = shortened(best_scale(weights, block_factors), largest);
      const float inverse = std::isnormal(scales[block]) ? 1 / scales[block] : 0;
      for (std::int64_t i = 0; i < block_size; i += 2) {
        codes[(block * block_size + i) / 2] =
            static_cast<std::uint8_t>(int4_code(weights[i], inverse) | int4_code(weights[i + 1], inverse) << 4);
      }
    }
  });
  return result;
}

CodedWeights to_int8_blocks(const Filters& filters) {
  constexpr int zero = 128;
  const std::int64_t blocks = (filters.depth + block_size - 1) / block_size;
  CodedWeights result{{DataType::uint8, {filters.rows, blocks, block_size}},
                      {DataType::float32, {filters.rows * blocks}}};
  const std::span<std::uint8_t> codes = result.codes.elements<std::uint8_t>();
  const std::span<float> scales = result.scales.elements<float>();
  std::ranges::fill(codes, zero);
  float largest = 0;
  for (std::int64_t block = 0; block < std::ssize(scales); ++block) {
    if (block % blocks == 0) largest = largest_in(filters.row(block / blocks));
    const std::span<const float> rest = filters.row(block / blocks).subspan(block % blocks * block_size);
    const std::span<const float> weights = rest.first(std::min(block_size, std::ssize(rest)));
    scales[block] = shortened(scale_for(std::abs(largest_in(weights)), largest_int8), largest);
    std::ranges::transform(weights, &codes[block * block_size], [&](float weight) {
      return static_cast<std::uint8_t>(zero + std::lrint(weight / scales[block]));
    });
  }
  return result;
}

}  // namespace inferfuse::quantisation
