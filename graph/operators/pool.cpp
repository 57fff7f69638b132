#include "graph/operators/pool.h"

#include <cmath>
#include <limits>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

double maximum(const double* channel, const std::vector<std::int64_t>& offsets) {
  double best = -std::numeric_limits<double>::infinity();
  for (const std::int64_t offset : offsets) {
    if (offset >= 0 && (channel[offset] > best || std::isnan(channel[offset]))) best = channel[offset];
  }
  return best;
}

double sum(const double* channel, const std::vector<std::int64_t>& offsets) {
  double total = 0;
  for (const std::int64_t offset : offsets) total += offset < 0 ? 0 : channel[offset];
  return total;
}

/// The number of taps that lie in the input or in the counted padding.
double divisor(const Pool& pool, const Shape& input, const Shape& position) {
  double product = 1;
  for (std::size_t index = 0; index < pool.window.size(); ++index) {
    const WindowAxis& axis = pool.window[index];
    double counted = 0;
    for (std::int64_t tap = 0; tap < axis.size; ++tap) {
      const std::int64_t at = position[index] * axis.stride - axis.pad_before + tap * axis.dilation;
      if (at >= -pool.counted_before[index] && at < input[index + 2] + pool.counted_after[index]) ++counted;
    }
    product *= counted;
  }
  return product;
}

}  // namespace

std::string Pool::attributes() const {
  if (kind == Kind::max) return fmt::format("max {}", to_string(window));
  return fmt::format("average {} counted={}{}", to_string(window), to_string(counted_before), to_string(counted_after));
}

std::vector<SizedType> Pool::infer(SizedTypes inputs) const {
  const SizedType& x = inputs[0];
  const Sizes output = window_output_shape(window, x.shape);
  // The evaluation goes through double, which does not hold every 64-bit integer.
  if (!is_floating(x.element) && (kind == Kind::average || size_of(x.element) > 4)) {
    invalid("this pool is not defined on {}", to_string(x.element));
  }
  bool counted_fits = counted_before.size() == window.size() && counted_after.size() == window.size();
  for (std::size_t axis = 0; counted_fits && axis < window.size(); ++axis) {
    counted_fits = counted_before[axis] >= 0 && counted_before[axis] <= window[axis].pad_before &&
                   counted_after[axis] >= 0 && counted_after[axis] <= window[axis].pad_after;
  }
  if (!counted_fits) invalid("the pool {} counts padding that it does not have", attributes());
  return {{x.element, output}};
}

double Pool::operations(TensorTypes inputs) const {
  return static_cast<double>(element_count(result_type(inputs).shape)) * static_cast<double>(tap_count(window));
}

std::vector<Tensor> Pool::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  const Tensor x = inputs[0].cast(DataType::float64);
  Tensor result(DataType::float64, type.shape);
  const Shape spatial(type.shape.begin() + 2, type.shape.end());
  const std::int64_t positions = element_count(spatial);
  const std::int64_t channel_size = element_count(std::span(x.shape()).subspan(2));
  const std::span<double> results = result.elements<double>();
  const double* channels = x.elements<double>().data();

  Shape position(spatial.size());
  for (std::int64_t index = 0; index < positions; ++index, next_index(position, spatial)) {
    const std::vector<std::int64_t> offsets = tap_offsets(window, x.shape(), position);
    const double count = divisor(*this, x.shape(), position);
    for (std::int64_t plane = 0; plane < type.shape[0] * type.shape[1]; ++plane) {
      const double* channel = channels + plane * channel_size;
      results[plane * positions + index] =
          kind == Kind::max ? maximum(channel, offsets) : sum(channel, offsets) / count;
    }
  }
  return {result.cast(type.element)};
}

}  // namespace inferfuse
