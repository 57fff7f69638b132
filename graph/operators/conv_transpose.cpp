#include "graph/operators/conv_transpose.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {

std::string ConvTranspose::attributes() const {
  return fmt::format("{} groups={} sizes={}", to_string(window), groups, to_string(sizes));
}

std::vector<SizedType> ConvTranspose::infer(SizedTypes inputs) const {
  const SizedType& x = inputs[0];
  const SizedType& weights = inputs[1];
  check_window(window);
  if (!is_floating(x.element) || weights.element != x.element)
    invalid("cannot convolve {} with {}: both must be floats of one type", to_string(x), to_string(weights));
  const bool has_window =
      x.shape.size() == window.size() + 2 && weights.shape.size() == x.shape.size() && sizes.size() == window.size() &&
      std::ranges::equal(window, std::span(weights.shape).subspan(2), std::equal_to(), &WindowAxis::size);
  if (!has_window || groups < 1 || weights.shape[0] != x.shape[1] || x.shape[1] % groups != 0 || x.shape[1] == 0)
    invalid("the weights must be [channels, filters / groups, kernel...], in groups that divide the channels");
  Sizes result{x.shape[0], element_count(Sizes{groups, weights.shape[1]})};
  result.insert(result.end(), sizes.begin(), sizes.end());
  return {{x.element, result}};
}

double ConvTranspose::operations(TensorTypes inputs) const {
  return 2 * static_cast<double>(element_count(inputs[0].shape)) *
         static_cast<double>(element_count(std::span(inputs[1].shape).subspan(1)));
}

std::vector<Tensor> ConvTranspose::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  Tensor result(DataType::float64, type.shape);
  if (result.size() == 0 || inputs[0].size() == 0) return {result.cast(type.element)};

  const std::vector<double> x = to_doubles(inputs[0]);
  const std::vector<double> weights = to_doubles(inputs[1]);
  const std::span<double> sums = result.elements<double>();
  const Shape spatial(inputs[0].shape().begin() + 2, inputs[0].shape().end());
  const std::int64_t channels = inputs[0].shape()[1];
  const std::int64_t group_filters = type.shape[1] / groups;
  const std::int64_t pixels = element_count(spatial);
  const std::int64_t plane_size = element_count(sizes.pin());
  const std::int64_t taps = tap_count(window);

  Shape position(spatial.size());
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel, next_index(position, spatial)) {
    // These are the pixels that a Conv would read for this one.
    const std::vector<std::int64_t> targets = tap_offsets(window, type.shape, position);
    // Channels and groups are counted on through the batch.
    for (std::int64_t channel = 0; channel < type.shape[0] * channels; ++channel) {
      const double value = x[channel * pixels + pixel];
      const double* weight = &weights[channel % channels * group_filters * taps];
      double* plane = &sums[channel / (channels / groups) * group_filters * plane_size];
      for (std::int64_t filter = 0; filter < group_filters; ++filter, plane += plane_size, weight += taps) {
        for (std::int64_t tap = 0; tap < taps; ++tap) {
          if (targets[tap] >= 0) plane[targets[tap]] += value * weight[tap];
        }
      }
    }
  }
  return {result.cast(type.element)};
}

OperatorPtr ConvTranspose::with_sizes(const SizeMap& map) const {
  return std::make_shared<ConvTranspose>(window, groups, mapped(sizes, map));
}

}  // namespace inferfuse
