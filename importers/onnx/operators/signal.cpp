// Fourier transforms are products with a constant matrix. A signal's last axis has its real and imaginary parts.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/tensors/element.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

Value table_of(const Call& call, const Shape& shape, const std::vector<double>& values) {
  return constant(call.graph(), make_tensor(call.type("output_datatype", DataType::float32), shape, values));
}

Value cosine_window(Call& call, double constant_part, double first, double second) {
  const std::int64_t size = check_table_size({call.read_integer(call.input(0))}).pin();
  const auto period = static_cast<double>(call.flag("periodic", true) ? size : size - 1);
  std::vector<double> values(size);
  for (std::int64_t index = 0; index < size; ++index) {
    const double angle = full_turn * static_cast<double>(index) / period;
    values[index] = constant_part - first * std::cos(angle) + second * std::cos(2 * angle);
  }
  return table_of(call, {size}, values);
}

Value lower_hamming_window(Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.real("alpha", 0.54F), call.real("beta", 0.46F), 0);
}

/// Transforms [..., samples, parts]. A one-sided spectrum leaves out the bins that mirror others.
Value fourier(Value x, std::int64_t length, bool inverse, bool one_sided) {
  const std::int64_t axis = resolve_axis(-2, x.rank());
  const std::int64_t parts = x.sizes().back().pin();
  if (length < 1 || parts < 1 || parts > 2) invalid("expected a positive length, and a last axis of 1 or 2");
  const bool to_real = inverse && one_sided;
  const std::int64_t samples = std::min(x.sizes()[axis].pin(), to_real ? length / 2 + 1 : length);
  const Shape results{one_sided && !inverse ? length / 2 + 1 : length, to_real ? 1 : 2};
  const Shape shape = joined({samples, parts}, results).pin();

  std::vector<double> matrix(check_table_size(shape).pin());
  Shape index(shape.size());
  for (double& entry : matrix) {
    const std::int64_t sample = index[0];
    const double angle = (inverse ? full_turn : -full_turn) * static_cast<double>(sample * index[2] % length) /
                         static_cast<double>(length);
    entry = index[1] == index[3] ? std::cos(angle) : index[1] == 0 ? std::sin(angle) : -std::sin(angle);
    if (inverse) entry /= static_cast<double>(length);
    if (to_real && sample != 0 && 2 * sample != length) entry *= 2;
    next_index(index, shape);
  }
  const Value wide = merge_axes(widen(slice(x, axis, 0, samples)), axis, axis + 2);
  const Value factors =
      constant(x.graph(), make_tensor(wide.element(), {samples * parts, element_count(results)}, matrix));
  return cast(split_axis(matmul(wide, factors), axis, results), x.element());
}

Value lower_dft(Call& call) {
  const Value x = call.floats(0);
  const Shape given = call.read_integers("axis", 2).value_or(Shape{call.opset() < 20 ? 1 : -2});
  if (given.size() != 1) invalid("it needs one axis");
  const std::int64_t axis = resolve_axis(given[0], x.rank());
  if (axis == x.rank() - 1) invalid("the last axis holds the real and imaginary parts");
  const bool inverse = call.flag("inverse");
  const bool one_sided = call.flag("onesided");
  const std::int64_t extent = x.sizes()[axis].pin();
  const std::int64_t natural = inverse && one_sided ? 2 * (extent - 1) : extent;
  const std::int64_t length = call.has_input(1) ? call.read_integer(call.input(1)) : natural;
  return move_axis(fourier(move_axis(x, axis, -2), length, inverse, one_sided), -2, axis);
}

Value lower_stft(Call& call) {
  const Value signal = call.floats(0).rank() == 2 ? unsqueeze(call.input(0), 2) : call.input_of_rank(0, 3);
  const Size samples = signal.sizes()[1];
  const std::int64_t step = call.read_integer(call.input(1));
  const Size natural = call.has_input(2) ? call.input_of_rank(2, 1).shape()[0] : samples;
  const std::int64_t length = call.has_input(3) ? call.read_integer(call.input(3)) : natural.pin();
  if (step < 1 || length < 1 || length > samples)
    invalid("frames of {} in steps of {} do not fit the signal", length, step);
  const Value starts = iota(call.graph(), (samples - length) / step + 1) * step;
  Value frames = gather(signal, 1, unsqueeze(starts, 1) + iota(call.graph(), length));
  if (call.has_input(2)) frames = frames * unsqueeze(expect_shape(call.input(2), {length}, "the window"), 1);
  return fourier(frames, length, false, call.flag("onesided", true));
}

Value lower_mel_weight_matrix(Call& call) {
  const std::int64_t bands = call.read_integer(call.input(0));
  const std::int64_t length = call.read_integer(call.input(1));
  const std::int64_t rate = call.read_integer(call.input(2));
  if (length < 1 || rate < 1) invalid("the length and the sample rate must be positive");
  const Shape shape{length / 2 + 1, bands};
  std::vector<double> weights(check_table_size(shape).pin());
  // Mels, but for a factor that cancels.
  const double low = std::log1p(call.read_real(call.input(3)) / 700);
  const double high = std::log1p(call.read_real(call.input(4)) / 700);
  const auto edge = [&](std::int64_t number) {
    const double hertz =
        700 * std::expm1(low + (high - low) * static_cast<double>(number) / static_cast<double>(bands + 2));
    return std::floor((static_cast<double>(length) + 1) * hertz / static_cast<double>(rate));
  };
  for (std::int64_t band = 0; band < bands; ++band) {
    const double left = edge(band);
    const double peak = edge(band + 1);
    const double right = edge(band + 2);
    for (std::int64_t bin = 0; bin < shape[0]; ++bin) {
      const auto at = static_cast<double>(bin);
      const double height = at == peak ? 1 : at < peak ? (at - left) / (peak - left) : (right - at) / (right - peak);
      weights[bin * bands + band] = std::max(height, 0.0);
    }
  }
  return table_of(call, shape, weights);
}

}  // namespace

OperatorTable signal_operators() {
  constexpr std::string_view window = "output_datatype=TYPE periodic";
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"BlackmanWindow", 1, window, [](Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"DFT", 3, "axis inverse onesided", lower_dft},
      {"HammingWindow", 1, "alpha beta output_datatype=TYPE periodic", lower_hamming_window},
      {"HannWindow", 1, window, [](Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", 5, "output_datatype=TYPE", lower_mel_weight_matrix},
      {"STFT", 4, "onesided", lower_stft},
  });
  return table;
}

}  // namespace inferfuse::importer
