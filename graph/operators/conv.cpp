#include "graph/operators/conv.h"

#include <algorithm>

#include "graph/operators/panel.h"
#include "graph/support/fail.h"

namespace inferfuse {
namespace {

/// Fills each column of the panel with what one window sees of the consecutive channels at `channels`.
void gather_windows(const double* channels, std::int64_t channel_size,
                    const std::vector<std::vector<std::int64_t>>& windows, std::span<PanelRow<double>> panel) {
  for (std::size_t column = 0; column < windows.size(); ++column) {
    const double* channel = channels;
    for (auto row = panel.begin(); row != panel.end(); channel += channel_size) {
      for (const std::int64_t offset : windows[column]) (*row++)[column] = offset < 0 ? 0 : channel[offset];
    }
  }
}

}  // namespace

std::string Conv::attributes() const {
  return fmt::format("{} groups={}{}", to_string(window), groups, quantised ? " quantised" : "");
}

std::vector<SizedType> Conv::infer(SizedTypes inputs) const {
  const SizedType& x = inputs[0];
  const SizedType& weights = inputs[1];
  Sizes output = window_output_shape(window, x.shape);
  if (!quantised && (!is_floating(x.element) || weights.element != x.element)) {
    invalid("cannot convolve {} with {}: both must be floats of one type", to_string(x), to_string(weights));
  }
  const Size filters = weights.shape.empty() ? 0 : weights.shape[0];
  if (groups < 1 || x.shape[1] % groups != 0 || filters % groups != 0) {
    invalid("{} groups do not divide {} channels and {} filters", groups, x.shape[1], filters);
  }
  Sizes expected{filters, x.shape[1] / groups};
  for (const WindowAxis& axis : window) expected.push_back(axis.size);
  if (weights.shape != expected) {
    invalid("the weights are {}, but an input of {} in {} groups needs {}", to_string(weights.shape),
            to_string(x.shape), groups, to_string(expected));
  }
  output[1] = filters;
  return {{quantised ? DataType::float32 : x.element, output}};
}

double Conv::operations(TensorTypes inputs) const {
  const std::int64_t depth = element_count(std::span(inputs[1].shape).subspan(1));
  return 2 * static_cast<double>(element_count(result_type(inputs).shape)) * static_cast<double>(depth);
}

std::vector<Tensor> Conv::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  Tensor result(DataType::float64, type.shape);
  if (result.size() == 0) return {result.cast(type.element)};

  const Tensor x = centred_left(inputs);
  const Tensor weights = inputs[1].cast(DataType::float64);
  const Shape spatial(type.shape.begin() + 2, type.shape.end());
  const std::int64_t positions = element_count(spatial);
  const std::int64_t channel_size = element_count(std::span(x.shape()).subspan(2));
  const std::int64_t group_size = weights.shape()[1] * channel_size;
  const std::int64_t group_filters = type.shape[1] / groups;

  std::vector<PanelRow<double>> panel(weights.size() / type.shape[1]);
  Shape position(spatial.size());
  for (std::int64_t first = 0; first < positions; first += panel_width) {
    std::vector<std::vector<std::int64_t>> windows(std::min(panel_width, positions - first));
    for (std::vector<std::int64_t>& offsets : windows) {
      offsets = tap_offsets(window, x.shape(), position);
      next_index(position, spatial);
    }
    // Groups and output planes are counted on through the batch.
    for (std::int64_t group = 0; group < type.shape[0] * groups; ++group) {
      gather_windows(x.elements<double>().data() + group * group_size, channel_size, windows, panel);
      for (std::int64_t plane = group * group_filters; plane < (group + 1) * group_filters; ++plane) {
        const double* filter = weights.elements<double>().data() + plane % type.shape[1] * std::ssize(panel);
        const PanelRow<double> sums = multiply_panel<double>(filter, panel);
        std::copy_n(sums.begin(), windows.size(), &result.elements<double>()[plane * positions + first]);
      }
    }
  }
  return {with_bias(result, inputs, 1).cast(type.element)};
}

}  // namespace inferfuse
