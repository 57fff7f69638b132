#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "inferfuse/tensor.h"

namespace inferfuse {

/// The operations of pointwise expressions. Each has a row in expression.cpp, a case in
/// expression_interpreter.cpp, and a device function of its name in kernels/cuda/device/primitives.cuh.
enum class Primitive : std::uint8_t {
  // Leaves.
  operand,
  literal,
  /// Converts by the rules of Tensor::cast.
  cast,
  /// `select(condition, a, b)`.
  select,
  // On numbers. Integers wrap; `div` and `rem` truncate, and give 0 for an integer divisor of 0.
  // `min` and `max` propagate NaN.
  add,
  sub,
  mul,
  div,
  rem,
  pow,
  min,
  max,
  neg,
  abs,
  // On floats. `round` takes ties to even.
  floor,
  ceil,
  round,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sigmoid,
  erf,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  // Comparisons.
  equal,
  less,
  less_equal,
  // On integers and booleans. A shift by the type's width or more shifts every bit out.
  bit_and,
  bit_or,
  bit_xor,
  bit_not,
  shift_left,
  shift_right,
  // From floats to uint8, as `encode` in float8.h. Only a GPU's rules make these.
  e4m3_code,
  e5m2_code,
};

std::string_view to_string(Primitive primitive);
int arity(Primitive primitive);

/// One operation of an expression.
struct Step {
  Primitive primitive = Primitive::operand;
  DataType type = DataType::float32;
  /// Earlier steps; for an operand, its number.
  std::array<int, 3> arguments{};
  /// A literal's value: the bits of a double if the type is floating, else the integer.
  std::int64_t bits = 0;

  bool operator==(const Step&) const = default;
  /// A literal's value as a double.
  double number() const;
};

/// A formula on one element of each operand, as a list of steps whose last is the result. Pointwise kernels and
/// the epilogues of all other kernels are expressions.
///
/// Steps of type float16 or bfloat16 compute in float32. Only a cast, or storing the result, rounds to 16 bits.
class Expression {
 public:
  /// Each of these appends a step, unless an equal one exists, and returns its number.
  int operand(int number, DataType type);
  /// `scalar` has one element.
  int literal(const Tensor& scalar);
  /// Beside 16-bit floats the number keeps float32's accuracy, as the arithmetic does.
  int literal(double number, DataType type);
  int cast(int step, DataType type);
  /// Throws if the arguments' types differ or do not suit the primitive.
  int apply(Primitive primitive, std::span<const int> arguments);
  /// For a step of another expression, with its arguments renumbered. It checks no types.
  int append(const Step& step);
  /// Appends `other`, with step `operands[i]` in place of its operand `i`.
  int inline_expression(const Expression& other, std::span<const int> operands);

  const std::vector<Step>& steps() const { return steps_; }
  DataType type() const { return steps_.back().type; }
  bool contains(Primitive primitive) const;

 private:
  std::vector<Step> steps_;
};

/// Such as "max(add(x0, x1), 0)". Shared steps are named: "t1 = exp(x0); mul(t1, t1)".
std::string to_string(const Expression& expression);

/// Evaluates the expression at each position of `shape`, to which the operands broadcast.
Tensor interpret(const Expression& expression, std::span<const Tensor> operands, const Shape& shape);

}  // namespace inferfuse
