#include "tools/cli/reports/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "inferfuse/error.h"

namespace inferfuse::cli {

Latency summarise_latency(std::vector<double> milliseconds) {
  if (milliseconds.empty()) throw Error(ErrorKind::failed, "no inference was timed");
  std::ranges::sort(milliseconds);
  const std::int64_t count = std::ssize(milliseconds);
  const auto quantile = [&](double share) {
    const double position = share * static_cast<double>(count - 1);
    const auto below = static_cast<std::int64_t>(position);
    return std::lerp(milliseconds[below], milliseconds[std::min(below + 1, count - 1)],
                     position - std::floor(position));
  };
  return {.iterations = count,
          .min = milliseconds.front(),
          .median = quantile(0.5),
          .mean = std::accumulate(milliseconds.begin(), milliseconds.end(), 0.0) / static_cast<double>(count),
          .p90 = quantile(0.9),
          .p99 = quantile(0.99)};
}

ValueSummary summarise_values(const Tensor& tensor) {
  const Tensor values = tensor.cast(DataType::float64);
  ValueSummary summary{.min = NAN, .max = NAN, .mean = NAN};
  double sum = 0;
  for (const double value : values.elements<double>()) {
    if (std::isnan(value)) {
      ++summary.nan_count;
    } else {
      summary.min = std::fmin(summary.min, value);
      summary.max = std::fmax(summary.max, value);
      sum += value;
    }
  }
  if (const std::int64_t count = values.size() - summary.nan_count) summary.mean = sum / static_cast<double>(count);
  return summary;
}

std::int64_t class_count(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (!is_floating(tensor.type()) || shape.empty() || tensor.size() == 0) return 0;
  const std::int64_t per_item = shape.size() == 1 ? shape[0] : tensor.size() / shape[0];
  const bool on_one_axis = std::find(shape.begin() + (shape.size() > 1 ? 1 : 0), shape.end(), per_item) != shape.end();
  return on_one_axis && per_item > 1 ? per_item : 0;
}

bool is_signal(const Tensor& output, const TensorInfo& declared, const NamedTensors& inputs) {
  constexpr std::int64_t shortest_signal = 256;
  const std::int64_t length = class_count(output);
  if (length < shortest_signal) return false;
  const auto has_length = [&](const auto& input) {
    const Shape& shape = input.second.shape();
    return is_floating(input.second.type()) && !shape.empty() && shape.size() < 4 && shape.back() == length;
  };
  const bool is_free = declared.shape && std::ranges::count(*declared.shape, length, &Dimension::size) == 0;
  return is_free || std::ranges::any_of(inputs, has_length);
}

std::vector<std::int64_t> top_classes(std::span<const double> scores, std::int64_t count) {
  std::vector<std::int64_t> classes;
  for (std::int64_t index = 0; index < std::ssize(scores); ++index) {
    if (!std::isnan(scores[index])) classes.push_back(index);
  }
  std::ranges::stable_sort(classes, [&](std::int64_t a, std::int64_t b) { return scores[a] > scores[b]; });
  classes.resize(std::min(count, std::ssize(classes)));
  return classes;
}

}  // namespace inferfuse::cli
