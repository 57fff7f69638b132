#include "tools/cli/pictures/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace inferfuse::cli {
namespace {

constexpr double cubic_radius = 2;

/// Keys's cubic convolution kernel with a = -1/2.
double cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return 1.5 * x * x * x - 2.5 * x * x + 1;
  return x < cubic_radius ? -0.5 * x * x * x + 2.5 * x * x - 4 * x + 2 : 0;
}

/// The run of source pixels that one result pixel averages, along one axis.
struct Taps {
  std::int64_t first = 0;
  std::vector<double> weights;

  std::uint8_t apply(const std::uint8_t* source, std::int64_t stride) const {
    double sum = 0;
    for (std::int64_t i = 0; i < std::ssize(weights); ++i) sum += weights[i] * source[(first + i) * stride];
    return static_cast<std::uint8_t>(std::lround(std::clamp(sum, 0.0, 255.0)));
  }
};

std::vector<Taps> plan_axis(std::int64_t from, std::int64_t to) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  // Shrinking widens the kernel so that every source pixel counts, which is the antialiasing.
  const double stretch = std::max(step, 1.0);
  std::vector<Taps> plan(to);
  for (std::int64_t position = 0; position < to; ++position) {
    auto& [first, weights] = plan[position];
    const double centre = (static_cast<double>(position) + 0.5) * step;
    first = std::max<std::int64_t>(std::llround(centre - cubic_radius * stretch), 0);
    const std::int64_t end = std::min<std::int64_t>(std::llround(centre + cubic_radius * stretch), from);
    for (std::int64_t i = first; i < end; ++i)
      weights.push_back(cubic((static_cast<double>(i) + 0.5 - centre) / stretch));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight /= total;
  }
  return plan;
}

Picture resize_width(const Picture& picture, std::int64_t width) {
  const std::int64_t channels = picture.channels();
  Picture result({picture.height(), width}, channels);
  const std::vector<Taps> plan = plan_axis(picture.width(), width);
  for (std::int64_t y = 0; y < result.height(); ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      for (std::int64_t c = 0; c < channels; ++c)
        result.pixel(y, x)[c] = plan[x].apply(picture.pixel(y, 0) + c, channels);
    }
  }
  return result;
}

Picture resize_height(const Picture& picture, std::int64_t height) {
  const std::int64_t row_size = picture.width() * picture.channels();
  Picture result({height, picture.width()}, picture.channels());
  const std::vector<Taps> plan = plan_axis(picture.height(), height);
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t i = 0; i < row_size; ++i)
      result.pixel(y, 0)[i] = plan[y].apply(picture.pixel(0, 0) + i, row_size);
  }
  return result;
}

}  // namespace

Picture resize(const Picture& picture, PictureSize size) {
  return size == picture.size() ? picture : resize_height(resize_width(picture, size.width), size.height);
}

}  // namespace inferfuse::cli
