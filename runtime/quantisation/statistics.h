// What calibration learns of a tensor's values. Its memory does not grow with the number of samples.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "inferfuse/tensor.h"

namespace inferfuse::quantisation {

/// It always holds 0.
struct Range {
  float low = 0;
  float high = 0;

  float magnitude() const { return high > -low ? high : -low; }
};

/// Counts floats by their first 16 bits, so it needs no range beforehand and each bin is under 1% wide.
class Histogram {
 public:
  /// Throws if a value is not finite.
  void add(std::span<const float> values);
  /// The range whose 256 steps give the least squared error, clipping included. A symmetric one is so unless no value
  /// is negative.
  Range best_range(bool symmetric) const;

 private:
  std::vector<std::int64_t> counts_;
};

/// The statistics of each channel of images, or of each column of matrices.
struct Channels {
  std::vector<Range> ranges;
  std::vector<double> sums;
  std::vector<double> squares;
  /// How many values each has had.
  double count = 0;

  /// Throws if a value is not finite.
  void add(const Tensor& floats, std::size_t axis);
  /// Makes them the statistics of each channel times its factor, which is positive.
  void scale(std::span<const float> factors);
};

}  // namespace inferfuse::quantisation
