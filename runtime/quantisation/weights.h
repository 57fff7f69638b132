// Rounds weights to fewer bits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "inferfuse/tensor.h"
#include "runtime/quantisation/statistics.h"

namespace inferfuse::quantisation {

/// Weights in float32, with one row for each filter.
struct Filters {
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::vector<float> values;

  /// `axis` is that of the filters: 0, or 1 in a matrix. Throws if a weight is not finite.
  Filters(const Tensor& weights, int axis);

  std::span<float> row(std::int64_t number) { return std::span(values).subspan(number * depth, depth); }
  std::span<const float> row(std::int64_t number) const { return std::span(values).subspan(number * depth, depth); }
};

struct CodedWeights {
  Tensor codes;
  /// In float32.
  Tensor scales;
};

constexpr float largest_int8 = 127;
constexpr float largest_e4m3 = 448;
constexpr std::int64_t block_size = 32;

/// The scale at which `magnitude` is the code `largest`. It is a normal number, also for 0.
float scale_for(float magnitude, float largest);
/// The bits of the nearest E4M3 number. Ties go to even, and it saturates.
std::uint8_t to_e4m3(float value);

/// For each filter, the scale at which its largest weight is the code `largest`.
std::vector<float> filter_scales(const Filters& filters, float largest);

// The next two give a byte for each weight, and a scale for each filter. The codes are a matrix whose `axis` is that of
// the filters.

/// A weight is not always rounded to the nearest code, but so that errors cancel for inputs like these. Each of their
/// channels meets `taps` weights in a row, and they may be divided among groups of filters. Without `scales`,
/// each filter gets its finest.
CodedWeights to_int8(const Filters& filters, int axis, const Channels& inputs, std::int64_t taps,
                     std::vector<float> scales = {});
CodedWeights to_fp8(const Filters& filters, int axis);

/// MatMulNBits's weights and scales, for a zero point of 8. Each block's scale is searched for the least squared error,
/// in which a term counts by its `importance`, if there is any.
CodedWeights to_int4(const Filters& filters, std::span<const double> importance, int threads);
/// MatMulNBits's weights and scales in 8 bits, for a zero point of 128.
CodedWeights to_int8_blocks(const Filters& filters);

}  // namespace inferfuse::quantisation
