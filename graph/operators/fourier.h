#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// The discrete Fourier transform of frames of a signal, [rows, samples, parts], whose last axis has the real part and
/// perhaps the imaginary one. Samples past the signal's end are zeros. A second input, [length], weights each frame.
/// The result is [rows, frames, bins, 2].
struct Fourier final : Operator {
  Size length;
  bool inverse;
  /// Whether the spectrum leaves out the bins that mirror others. The inverse of such a one has only a real part.
  bool one_sided;
  Size frames;
  /// From the start of one frame to that of the next.
  std::int64_t hop;

  Fourier(Size frame_length, bool inverts, bool half_spectrum, Size frame_count = 1, std::int64_t step = 1)
      : length(frame_length), inverse(inverts), one_sided(half_spectrum), frames(frame_count), hop(step) {}

  bool gives_real() const { return inverse && one_sided; }

  std::string_view name() const override { return "fourier"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
  bool has_free_sizes() const override { return !length.is_constant() || !frames.is_constant(); }
  OperatorPtr with_sizes(const SizeMap& map) const override;
};

/// Kernels take a length apart into prime factors up to this. Any other goes by Bluestein's algorithm, as a convolution
/// whose length is a power of two.
constexpr std::int64_t largest_radix = 61;

/// The length of the transforms that such a kernel runs for one of `length`.
std::int64_t working_length(std::int64_t length);

}  // namespace inferfuse
