// Rounding to a float type of few bits, in a wider one.
#pragma once

#include "graph/expressions/expression.h"

namespace inferfuse {

/// The finite numbers of such a type.
struct FloatGrid {
  int mantissa_bits;
  /// That of the smallest normal number.
  int least_exponent;
  double highest;
};

/// The formula that takes its one operand to the nearest of them, with ties to even. Unless it `saturates`, the grid
/// goes on past the highest.
Expression rounding_to(const FloatGrid& grid, DataType type, bool saturates);

}  // namespace inferfuse
