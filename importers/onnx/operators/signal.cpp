// Fourier transforms and their windows. A signal's last axis has its real and imaginary parts.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "graph/operators/fourier.h"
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

/// Up to this length, a product with a constant matrix is quicker than a fast transform.
constexpr std::int64_t longest_product = 32;

/// A real signal's first bin, and its middle one, are real. If they are negative, their phase is pi. But PyTorch
/// exports atan2 as a formula that gives -pi unless the imaginary part is above 0. In ONNX Runtime the first bin's is,
/// by the rounding errors of a length that is no power of two, and vocoders rely on that. So these bins of `spectra`,
/// [..., bins, 2], are turned that way, by far less than float32's rounding.
Value settle_real_phases(Value spectra, std::int64_t length) {
  const std::int64_t parts = spectra.rank() - 1;
  const Value is_real = equal(modulo(positions(spectra, parts - 1) * 2, length), 0);
  return where(is_real & equal(positions(spectra, parts), 1), slice(spectra, parts, 0, 1) * -0x1p-40, spectra);
}

/// Transforms [..., samples, parts].
Value transform(Value x, const Fourier& op) {
  const std::int64_t axis = resolve_axis(-2, x.rank());
  const Sizes outer = sizes(x, 0, axis);
  const Size samples = x.sizes()[axis];
  if (!op.length.is_constant() || op.length > longest_product || !samples.is_constant() || samples > longest_product ||
      samples == 0) {
    const Value y = apply(op, {merge_axes(x, 0, axis)});
    return reshape(y, joined(outer, sizes(y, 2, 4)));
  }
  // The matrix's rows are the transforms of the signals that have a single 1.
  const Value flat = merge_axes(widen(x), axis, axis + 2);
  const Size width = flat.sizes().back();
  const Value numbers = iota(x.graph(), width);
  const Value units = cast(equal(unsqueeze(numbers, 1), numbers), flat.element());
  Value rows = apply(op, {reshape(units, {width, samples, x.sizes().back()})});
  if (!op.inverse && width == samples && flat.element() == DataType::float32 &&
      !std::has_single_bit(static_cast<std::uint64_t>(op.length.pin())))
    rows = settle_real_phases(rows, op.length.pin());
  return cast(split_axis(matmul(flat, merge_axes(rows, 1, 4)), axis, sizes(rows, 2, 4)), x.element());
}

Value lower_dft(Call& call) {
  const Value x = call.floats(0);
  const Shape given = call.read_integers("axis", 2).value_or(Shape{call.opset() < 20 ? 1 : -2});
  if (given.size() != 1) invalid("it needs one axis");
  const std::int64_t axis = resolve_axis(given[0], x.rank());
  if (axis == x.rank() - 1) invalid("the last axis holds the real and imaginary parts");
  const bool inverse = call.flag("inverse");
  const bool one_sided = call.flag("onesided");
  const Size extent = x.sizes()[axis];
  const Size natural = inverse && one_sided ? 2 * (extent - 1) : extent;
  const Size length = call.has_input(1) ? call.read_size(call.input(1)) : natural;
  return move_axis(transform(move_axis(x, axis, -2), Fourier(length, inverse, one_sided)), -2, axis);
}

Value lower_stft(Call& call) {
  Values inputs{call.floats(0).rank() == 2 ? unsqueeze(call.input(0), 2) : call.input_of_rank(0, 3)};
  if (call.has_input(2)) inputs.push_back(call.input_of_rank(2, 1));
  const Size samples = inputs[0].sizes()[1];
  const std::int64_t step = call.read_integer(call.input(1));
  const Size natural = call.has_input(2) ? inputs[1].sizes()[0] : samples;
  const Size length = call.has_input(3) ? call.read_size(call.input(3)) : natural;
  if (step < 1 || length < 1 || length > samples)
    invalid("frames of {} in steps of {} do not fit the signal", length, step);
  const Size count = (samples - length) / step + 1;
  const bool one_sided = call.flag("onesided", true);
  if (!length.is_constant() || length > longest_product)
    return inferfuse::apply(Fourier(length, false, one_sided, count, step), inputs);

  // Vocoders take the phase of such short frames as atan(imaginary / real), also where the signal is constant. That
  // relies on a product's rounding errors: the butterflies of a fast transform would cancel exactly, and give 0 / 0.
  Value frames = gather(inputs[0], 1, unsqueeze(iota(call.graph(), count) * step, 1) + iota(call.graph(), length));
  if (call.has_input(2)) frames = frames * unsqueeze(expect_shape(inputs[1], {length}, "the window"), 1);
  return transform(frames, Fourier(length, false, one_sided));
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
