// Two convolutions whose results are added can be one product of integers, if a unit of their sums means the same. For
// each filter, the input's scale times the weights' must then be equal.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "runtime/quantisation/statistics.h"
#include "runtime/quantisation/weights.h"

namespace inferfuse::quantisation {

/// A convolution without groups.
struct Summand {
  Filters filters;
  const Channels& input;
  float input_scale;
};

/// The finest such scales for the weights of each, unless they add much more noise than rounding the first one's result
/// to multiples of `result_scale` would.
std::optional<std::array<std::vector<float>, 2>> tie_scales(const std::array<Summand, 2>& summands, float result_scale);

}  // namespace inferfuse::quantisation
