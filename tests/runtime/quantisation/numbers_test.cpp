#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "graph/tensors/element.h"
#include "runtime/quantisation/error_meter.h"
#include "runtime/quantisation/smoothing.h"
#include "runtime/quantisation/statistics.h"
#include "runtime/quantisation/weights.h"

namespace inferfuse::quantisation {
namespace {

using enum DataType;

TEST(Quantisation, E4m3RoundsToNearestEvenAndSaturates) {
  const auto decode = [](int code) {
    return code < 8 ? std::ldexp(static_cast<float>(code), -9) : std::ldexp(8.0F + code % 8, code / 8 - 10);
  };
  for (int code = 0; code < 0x7e; ++code) {
    const float tie = (decode(code) + decode(code + 1)) / 2;
    EXPECT_EQ(to_e4m3(decode(code)), code);
    EXPECT_EQ(to_e4m3(std::nextafter(tie, 0.0F)), code);
    EXPECT_EQ(to_e4m3(tie), code + code % 2);
    EXPECT_EQ(to_e4m3(-std::nextafter(tie, 1e9F)), 0x80 + code + 1);
  }
  EXPECT_EQ(to_e4m3(1e9F), 0x7e);
}

TEST(Quantisation, FourBitScalesBeatTheLargestWeightsAndHeedImportance) {
  constexpr int depth = 64 * block_size;
  std::mt19937 generator(1);
  Tensor weights(float32, {1, depth});
  for (float& weight : weights.elements<float>()) weight = std::normal_distribution<float>()(generator);
  const Filters filters(weights, 0);
  const auto squared_error = [&](const std::vector<double>& importance, int stride) {
    const auto [codes, scales] = to_int4(filters, importance, 1);
    double sum = 0;
    for (int i = 0; i < depth; i += stride) {
      const int steps = (codes.elements<std::uint8_t>()[i / 2] >> (i % 2 * 4) & 15) - 8;
      sum += std::pow(steps * scales.elements<float>()[i / block_size] - filters.values[i], 2);
    }
    return sum;
  };
  double plain = 0;
  for (int start = 0; start < depth; start += block_size) {
    const auto block = filters.row(0).subspan(start, block_size);
    const double scale = std::ranges::max(block, {}, [](float x) { return std::abs(x); }) / -8;
    for (const float x : block) plain += std::pow(std::min(std::round(x / scale), 7.0) * scale - x, 2);
  }
  EXPECT_LT(squared_error({}, 1), 0.95 * plain);

  std::vector<double> importance(depth);
  for (int i = 0; i < depth; i += 16) importance[i] = 1;
  EXPECT_LT(squared_error(importance, 16), 0.5 * squared_error({}, 16));
}

TEST(Quantisation, RoundingErrorsCancelOnTheMeanInputOfEachGroup) {
  constexpr int depth = 1024;
  // Rounded to the nearest code, every weight but the first would lose 0.3 steps.
  std::vector<double> values(2 * depth, 5.3);
  values[0] = values[depth] = 127;
  const Filters filters(make_tensor(float32, {2, depth}, values), 0);
  // Two samples, in which only the second group's channels have a mean.
  std::vector<double> samples(4 * depth, 3);
  std::fill_n(samples.begin(), depth, -3);
  std::fill_n(samples.begin() + depth, depth, 1);
  Channels inputs;
  inputs.add(make_tensor(float32, {2, 2 * depth}, samples), 1);

  const std::vector<double> codes = to_doubles(to_int8(filters, 0, inputs, 1).codes);
  EXPECT_EQ(std::count(codes.begin(), codes.begin() + depth, 5), depth - 1);
  EXPECT_NEAR(std::accumulate(codes.begin() + depth, codes.end(), 0.0), 127 + 5.3 * (depth - 1), 2);
}

TEST(Quantisation, ARangeClipsOnlyWhatCostsLessThanCoarserSteps) {
  const auto range_with = [](int outliers, bool symmetric) {
    Histogram histogram;
    histogram.add(std::vector(1 << 20, -1.0F));
    histogram.add(std::vector(outliers, 10.0F));
    return histogram.best_range(symmetric);
  };
  EXPECT_LT(range_with(1, false).high, 6);
  EXPECT_NEAR(range_with(1000, false).high, 10, 0.1);
  EXPECT_NEAR(range_with(1000, false).low, -1, 0.01);
  EXPECT_NEAR(range_with(1000, true).low, -10, 0.1);
}

/// 32 columns of 400 rows. Each has the magnitude 1 throughout, but the first has `first` in one row of `rarity`.
Channels columns_with(double first, int rarity) {
  std::vector<double> numbers;
  for (int row = 0; row < 400; ++row) {
    for (int column = 0; column < 32; ++column)
      numbers.push_back((row / 2 % 2 == 0 ? 1 : -1) * (column == 0 && row % rarity == 0 ? first : 1));
  }
  Channels channels;
  channels.add(make_tensor(DataType::float32, {400, 32}, numbers), 1);
  return channels;
}

/// What the second column gains on the first, whose weights are `first` where all others are 1.
double smoothing_ratio(const Channels& input, double first, bool for_integers) {
  std::vector<double> weights(32, 1);
  weights[0] = first;
  const std::vector<float> factors =
      smoothing_factors(input, {Filters(make_tensor(DataType::float32, {1, 32}, weights), 0)}, for_integers);
  return factors[1] / factors[0];
}

TEST(Smoothing, LeavesEveryColumnRoomForEightDeviations) {
  EXPECT_NEAR(smoothing_ratio(columns_with(6, 400), 1, true), 1, 0.05);
}

TEST(Smoothing, MovesAsMuchAsGivesTheLeastNoise) {
  const Channels spiky = columns_with(400, 400);
  const double half = smoothing_ratio(spiky, 1, false);
  EXPECT_NEAR(half, std::sqrt(400.0 / 8), 1e-3);
  EXPECT_GT(smoothing_ratio(spiky, 1, true), 1.2 * half);
  // Here the weights have the outlier, so more of their range goes to the input.
  const Channels flat = columns_with(1, 1);
  EXPECT_LT(smoothing_ratio(flat, 1000, true), 0.8 * smoothing_ratio(flat, 1000, false));
}

TEST(Smoothing, LeavesZerosAlone) {
  Channels zeros;
  zeros.add(Tensor(DataType::float32, {3, 32}), 1);
  for (const float factor : smoothing_factors(zeros, {Filters(Tensor(DataType::float32, {8, 32}), 0)}, true))
    EXPECT_EQ(factor, 1);
}

TEST(Quantisation, ErrorsAreRelativeToTheSpreadOfAllSamples) {
  const auto error_of = [](DataType type, const std::vector<double>& actual, const std::vector<double>& expected) {
    ErrorMeter meter;
    for (std::size_t i = 0; i < actual.size(); ++i)
      meter.add({{"y", make_tensor(type, {}, {actual[i]})}}, {{"y", make_tensor(type, {}, {expected[i]})}});
    return meter.worst().error;
  };
  EXPECT_DOUBLE_EQ(error_of(float32, {1001, 1003}, {1000, 1004}), 0.5);
  EXPECT_DOUBLE_EQ(error_of(float32, {1, 3, -INFINITY, NAN}, {0, 4, -INFINITY, NAN}), 0.5);
  EXPECT_DOUBLE_EQ(error_of(float32, {5}, {4}), 0.25);
  EXPECT_EQ(error_of(float32, {NAN, 4}, {0, 4}), INFINITY);
  EXPECT_DOUBLE_EQ(error_of(int64, {1, 2, 3, 900}, {1, 2, 3, 4}), 0.25);

  for (const auto& [actual, expected] : {std::pair{2, 3}, {3, 0}}) {
    ErrorMeter meter;
    meter.add({{"y", Tensor(float32, {actual})}}, {{"y", Tensor(float32, {expected})}});
    EXPECT_EQ(meter.worst().error, 1);
  }
}

TEST(BlockScales, FitFloat16UnlessThatWouldCostAccuracy) {
  std::mt19937 generator(5);
  for (const int exponent : {-40, -20, -11, -4, 0, 12, 20}) {
    Tensor weights(DataType::float32, {4, 3 * block_size});
    for (float& weight : weights.elements<float>())
      weight = std::ldexp(std::uniform_real_distribution<float>(-1, 1)(generator), exponent);
    const Filters filters(weights, 0);
    const CodedWeights bytes = to_int8_blocks(filters);
    for (const Tensor& scales : {bytes.scales, to_int4(filters, {}, 1).scales}) {
      const Tensor rounded = scales.cast(DataType::float16).cast(DataType::float32);
      EXPECT_EQ(std::ranges::equal(scales.bytes(), rounded.bytes()), exponent > -20 && exponent < 20) << exponent;
    }
    for (std::size_t i = 0; i < filters.values.size(); ++i) {
      const auto steps = static_cast<float>(bytes.codes.elements<std::uint8_t>()[i] - 128);
      ASSERT_NEAR(steps * bytes.scales.elements<float>()[i / block_size], filters.values[i],
                  std::ldexp(0.0041, exponent));
    }
  }
}

}  // namespace
}  // namespace inferfuse::quantisation
