#include "graph/operators/pool_regions.h"

#include <limits>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

constexpr std::int64_t most_fixed_samples = 1024;

template <class Real>
double pool_bin(const double* plane, std::int64_t width, PoolRegions::Side<Real> down, PoolRegions::Side<Real> across,
                bool maximum) {
  const double samples = static_cast<double>(down.samples) * across.samples;
  const bool has_zeros = samples == 0 || static_cast<double>(down.taps.size() * across.taps.size()) < 4 * samples;
  double total = maximum && !has_zeros ? -std::numeric_limits<double>::infinity() : 0;
  for (const Tap<Real>& row : down.taps) {
    for (const Tap<Real>& column : across.taps) {
      const double weight = static_cast<double>(row.weight) * column.weight;
      const double term = weight != 0 ? weight * plane[row.index * width + column.index] : 0;
      total = !maximum ? total + term : term > total || std::isnan(term) ? term : total;
    }
  }
  return maximum ? total : total / std::max(samples, 1.0);
}

template <class Real>
std::vector<double> pool(const PoolRegions& op, Tensors inputs, std::span<const Real> regions, const Shape& shape) {
  const std::vector<double> images = to_doubles(inputs[0]);
  const std::vector<std::int64_t> numbers = to_integers(inputs[2]);
  const std::int64_t batch = inputs[0].shape()[0];
  const std::int64_t height = inputs[0].shape()[2];
  const std::int64_t width = inputs[0].shape()[3];
  const std::int64_t bins = shape[2] * shape[3];
  std::vector<Tap<Real>> rows(2 * op.most_samples(height).pin());
  std::vector<Tap<Real>> columns(2 * op.most_samples(width).pin());
  std::vector<double> results(element_count(shape));
  for (std::int64_t region = 0; region < shape[0]; ++region) {
    const std::int64_t number = numbers[region];
    if (number < -batch || number >= batch) failed("index {} is outside an axis of size {}", number, batch);
    for (std::int64_t bin = 0; bin < bins; ++bin) {
      const auto down = op.side_of(&regions[4 * region], 0, bin / shape[3], height, rows.data());
      const auto across = op.side_of(&regions[4 * region], 1, bin % shape[3], width, columns.data());
      for (std::int64_t channel = 0; channel < shape[1]; ++channel) {
        const double* plane = &images[((number + batch) % batch * shape[1] + channel) * height * width];
        results[(region * shape[1] + channel) * bins + bin] = pool_bin(plane, width, down, across, op.settings.maximum);
      }
    }
  }
  return results;
}

}  // namespace

template <class Real>
PoolRegions::Side<Real> PoolRegions::side_of(const Real* region, int axis, std::int64_t bin, std::int64_t extent,
                                             Tap<Real>* room) const {
  constexpr Real half = 0.5;
  const Real shift = settings.half_pixel ? half : 0;
  const Real edge = region[1 - axis] * settings.scale - shift;
  const Real length = region[3 - axis] * settings.scale - shift - edge;
  const Real size =
      (settings.half_pixel ? length : std::max<Real>(length, 1)) / static_cast<Real>(settings.bins.at(axis));
  const Real samples = settings.samples > 0 ? static_cast<Real>(settings.samples) : std::max<Real>(0, std::ceil(size));
  const Real start = edge + static_cast<Real>(bin) * size;
  // A huge region has few samples near the image, so the others are skipped.
  const Real first = settings.samples > 0 ? 0 : std::max<Real>(0, std::floor((-1 - start) / (size / samples)) - 1);
  const std::int64_t most = most_samples(extent).pin();
  const auto last_pixel = static_cast<Real>(extent - 1);
  Tap<Real>* tap = room;
  for (std::int64_t i = 0; i < most && first + static_cast<Real>(i) < samples; ++i) {
    const Real position = start + (first + static_cast<Real>(i) + half) * size / samples;
    if (!(position >= -1 && position <= last_pixel + 1)) continue;
    const Real inside = std::clamp<Real>(position, 0, last_pixel);
    const std::int64_t low = std::min(static_cast<std::int64_t>(inside), extent - 1);
    *tap++ = {low, 1 - (inside - static_cast<Real>(low))};
    *tap++ = {std::min(low + 1, extent - 1), inside - static_cast<Real>(low)};
  }
  return {{room, tap}, samples};
}

template PoolRegions::Side<float> PoolRegions::side_of(const float*, int, std::int64_t, std::int64_t,
                                                       Tap<float>*) const;

std::string PoolRegions::attributes() const {
  return fmt::format("{} bins={}x{} samples={} scale={}{}", settings.maximum ? "max" : "mean", settings.bins[0],
                     settings.bins[1], settings.samples, settings.scale, settings.half_pixel ? " half_pixel" : "");
}

std::vector<SizedType> PoolRegions::infer(SizedTypes inputs) const {
  const Sizes& image = inputs[0].shape;
  const SizedType& numbers = inputs[2];
  if (!is_floating(inputs[0].element) || !is_floating(inputs[1].element) || image.size() != 4 ||
      numbers.element != DataType::int64 || numbers.shape.size() != 1 ||
      inputs[1].shape != Sizes{numbers.shape[0], 4}) {
    invalid("expected float images of rank 4, float regions [n, 4] and int64 indices [n], not {}, {} and {}",
            to_string(inputs[0]), to_string(inputs[1]), to_string(numbers));
  }
  if (image[2] == 0 || image[3] == 0) invalid("the image is empty");
  if (!std::isfinite(settings.scale)) invalid("the scale is {}", settings.scale);
  if (settings.samples > most_fixed_samples) unsupported("a sampling ratio of over {}", most_fixed_samples);
  return {{inputs[0].element, {numbers.shape[0], image[1], settings.bins[0], settings.bins[1]}}};
}

std::vector<Tensor> PoolRegions::evaluate(Tensors inputs) const {
  const auto [element, shape] = result_type(inputs);
  if (inputs[1].type() == DataType::float64)
    return {make_tensor(element, shape, pool(*this, inputs, inputs[1].elements<double>(), shape))};
  const Tensor regions = inputs[1].cast(DataType::float32);
  return {make_tensor(element, shape, pool(*this, inputs, regions.elements<float>(), shape))};
}

}  // namespace inferfuse
