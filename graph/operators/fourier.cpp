#include "graph/operators/fourier.h"

#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

constexpr std::int64_t most_points = 1 << 24;

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

/// The defining sum, with its terms grouped by their remainders modulo the smallest factor of the length. `roots` are
/// the powers of a root of unity whose order is a multiple of the length.
Signal spectrum_of(const Signal& x, const Signal& roots) {
  const std::size_t length = x.size();
  std::size_t groups = 2;
  while (groups < length && length % groups != 0) ++groups;
  if (length == 1) return x;
  Signal sums(length);
  Signal members(length / groups);
  for (std::size_t group = 0; group < groups; ++group) {
    for (std::size_t i = 0; i < members.size(); ++i) members[i] = x[i * groups + group];
    const Signal spectrum = spectrum_of(members, roots);
    for (std::size_t bin = 0; bin < length; ++bin)
      sums[bin] += spectrum[bin % spectrum.size()] * roots[group * bin % length * (roots.size() / length)];
  }
  return sums;
}

}  // namespace

std::int64_t working_length(std::int64_t length) {
  std::int64_t rest = length;
  for (std::int64_t factor = 2; factor <= largest_radix; ++factor) {
    while (rest % factor == 0) rest /= factor;
  }
  return rest == 1 ? length : static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * length - 1));
}

std::string Fourier::attributes() const {
  return fmt::format("length={} frames={} hop={}{}{}", length, frames, hop, inverse ? " inverse" : "",
                     one_sided ? " one_sided" : "");
}

std::vector<SizedType> Fourier::infer(SizedTypes inputs) const {
  const SizedType& x = inputs[0];
  if (!is_floating(x.element) || x.shape.size() != 3 || x.shape[2] < 1 || x.shape[2] > 2 || length < 1 || hop < 1)
    invalid("expected a positive length, and floats with a last axis of 1 or 2, not {} and {}", length, to_string(x));
  if (length > most_points) unsupported("a transform of over {} points", most_points);
  if (inputs.size() > 1 && inputs[1] != SizedType{x.element, {length}})
    invalid("the window must be {}, not {}", to_string(SizedType{x.element, {length}}), to_string(inputs[1]));
  return {{x.element, {x.shape[0], frames, one_sided && !inverse ? length / 2 + 1 : length, gives_real() ? 1 : 2}}};
}

double Fourier::operations(TensorTypes inputs) const {
  const auto points = static_cast<double>(length.sample());
  return 5 * points * std::log2(points) * static_cast<double>(inputs[0].shape[0] * frames.sample());
}

std::vector<Tensor> Fourier::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  const std::int64_t points = length.pin();
  const std::int64_t samples = inputs[0].shape()[1];
  const std::int64_t parts = inputs[0].shape()[2];
  const std::vector<double> signal = to_doubles(inputs[0]);
  const std::vector<double> window = inputs.size() > 1 ? to_doubles(inputs[1]) : std::vector<double>(points, 1);
  Signal roots(points);
  for (std::int64_t i = 0; i < points; ++i)
    roots[i] =
        std::polar(1.0, (inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(i) / static_cast<double>(points));

  std::vector<double> results;
  for (std::int64_t frame = 0; frame < type.shape[0] * type.shape[1]; ++frame) {
    const std::int64_t start = frame % type.shape[1] * hop;
    Signal x(points);
    for (std::int64_t i = 0; i < (gives_real() ? points / 2 + 1 : points) && start + i < samples; ++i) {
      const double* sample = &signal[(frame / type.shape[1] * samples + start + i) * parts];
      // A bin and its mirror image have the same real part in every sum.
      const bool has_mirror = gives_real() && i != 0 && 2 * i != points;
      x[i] = Complex(sample[0], parts > 1 ? sample[1] : 0) * (has_mirror ? 2 * window[i] : window[i]);
    }
    const Signal spectrum = spectrum_of(x, roots);
    for (const Complex& sum : std::span(spectrum).first(type.shape[2])) {
      const Complex bin = inverse ? sum / static_cast<double>(points) : sum;
      results.push_back(bin.real());
      if (!gives_real()) results.push_back(bin.imag());
    }
  }
  return {make_tensor(type.element, type.shape, results)};
}

OperatorPtr Fourier::with_sizes(const SizeMap& map) const {
  return std::make_shared<Fourier>(map(length), inverse, one_sided, map(frames), hop);
}

}  // namespace inferfuse
