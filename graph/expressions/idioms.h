#pragma once

#include <optional>
#include <vector>

#include "graph/expressions/expression.h"

namespace inferfuse {

/// Formulas of x, a and b that are common enough for a back end to have a shorter way. idioms.cpp spells them out.
enum class Idiom : std::uint8_t {
  multiply_add,
  leaky_relu,
  swish,
  hard_swish,
  gelu,
  twice_gelu,
  quantise_int8,
  quantise_uint8,
  rescale_int8,
  rescale_uint8,
  dequantise,
  hard_swish_of_six,
  cube
};

struct IdiomMatch {
  Idiom idiom;
  /// The steps that are its arguments.
  std::vector<int> arguments;
};

/// The longest idiom whose last step is `steps[number]`.
std::optional<IdiomMatch> match_idiom(const std::vector<Step>& steps, int number);

}  // namespace inferfuse
