#include "graph/expressions/float_grid.h"

#include <bit>
#include <cmath>

namespace inferfuse {

Expression rounding_to(const FloatGrid& grid, DataType type, bool saturates) {
  Expression formula;
  const auto step = [&](Primitive primitive, auto... arguments) {
    return formula.apply(primitive, std::array{arguments...});
  };
  const auto number = [&](double value) { return formula.literal(value, type); };

  int y = formula.operand(0, type);
  if (saturates) y = step(Primitive::min, step(Primitive::max, y, number(-grid.highest)), number(grid.highest));

  // A binary search for the largest normal power of two that the magnitude reaches. Every step of it is exact.
  const int magnitude = step(Primitive::abs, y);
  int power = number(std::ldexp(1, grid.least_exponent));
  const auto exponents = static_cast<unsigned>(std::ilogb(grid.highest) - grid.least_exponent);
  for (unsigned leap = std::bit_floor(exponents); leap > 0; leap /= 2) {
    const int higher = step(Primitive::mul, power, number(std::ldexp(1, static_cast<int>(leap))));
    power = step(Primitive::select, step(Primitive::less, magnitude, higher), power, higher);
  }
  const int spacing = step(Primitive::mul, power, number(std::ldexp(1, -grid.mantissa_bits)));
  step(Primitive::mul, step(Primitive::round, step(Primitive::div, y, spacing)), spacing);
  return formula;
}

}  // namespace inferfuse
