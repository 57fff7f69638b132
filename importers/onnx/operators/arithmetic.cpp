#include <limits>

#include "graph/operators/reinterpret.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/narrow.h"

namespace inferfuse::importer {
namespace {

/// Before opset 7 the second input could be aligned with any axis of the first, not just the last ones.
Value second_operand(const Call& call) {
  const Value b = call.input(1);
  if (!call.flag("broadcast") || !call.has("axis")) return b;
  const std::int64_t rank = call.input(0).rank();
  const std::int64_t trailing = rank - resolve_axis(call.integer("axis"), rank) - b.rank();
  if (trailing < 0) invalid("the second input does not fit at axis {}", call.integer("axis"));
  return reshape(b, joined(b.sizes(), Sizes(trailing, 1)));
}

template <Primitive Operation>
Value unary(Value x) {
  return pointwise(Operation, {x});
}

template <Primitive Operation>
Value binary(Call& call) {
  return pointwise(Operation, {call.input(0), second_operand(call)});
}

template <Primitive Operation>
Value swapped(Call& call) {
  return pointwise(Operation, {second_operand(call), call.input(0)});
}

template <Primitive Operation>
Value variadic(Call& call) {
  Value result = call.input(0);
  for (std::size_t index = 1; index < call.input_count(); ++index)
    result = pointwise(Operation, {result, call.input(index)});
  return result;
}

Value lower_mean(Call& call) {
  Value total = widen(call.floats(0));
  for (std::size_t index = 1; index < call.input_count(); ++index) total = total + widen(call.floats(index));
  return cast(total / static_cast<double>(call.input_count()), call.input(0).element());
}

Value lower_pow(Call& call) {
  const Value base = call.input(0);
  const Value exponent = second_operand(call);
  if (base.element() == exponent.element()) return pow(base, exponent);
  const bool integers = !is_floating(base.element()) && !is_floating(exponent.element());
  const Value wide = integers ? cast(base, DataType::int64) : widen(base);
  return cast(pow(wide, cast(exponent, wide.element())), base.element());
}

Value lower_mod(Call& call) {
  const Value divisor = call.input(1);
  const Value remainder = pointwise(Primitive::rem, {call.input(0), divisor});
  if (call.flag("fmod")) return remainder;
  // The result takes the divisor's sign, even if it is a floating-point zero.
  const Value is_zero = equal(remainder, 0);
  const Value is_negative = less(divisor, 0);
  const Value moved = where(less(remainder, 0) ^ is_negative, remainder + divisor, remainder);
  return where(is_zero, where(is_negative, scalar_like(divisor, -0.0), 0), moved);
}

Value lower_bit_shift(Call& call) {
  return call.text("direction") == "LEFT" ? binary<Primitive::shift_left>(call) : binary<Primitive::shift_right>(call);
}

Value lower_bit_cast(Call& call) {
  const DataType type = call.type("to");
  // Bits other than 0 and 1 are no valid bool.
  return cast(apply(Reinterpret(type == DataType::boolean ? DataType::uint8 : type), {call.input(0)}), type);
}

Value lower_is_inf(Call& call) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Value x = call.floats(0);
  const bool positive = call.flag("detect_positive", true);
  const bool negative = call.flag("detect_negative", true);
  if (!positive && !negative) return filled(call.graph(), DataType::boolean, x.sizes(), 0);
  return equal(positive && negative ? abs(x) : x, positive ? infinity : -infinity);
}

}  // namespace

OperatorTable arithmetic_operators() {
  constexpr std::string_view legacy = "axis broadcast";
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Abs", 1, "", unary<Primitive::abs>},
      {"Acos", 1, "", unary<Primitive::acos>},
      {"Acosh", 1, "", unary<Primitive::acosh>},
      {"Add", 2, legacy, binary<Primitive::add>},
      {"And", 2, legacy, binary<Primitive::bit_and>},
      {"Asin", 1, "", unary<Primitive::asin>},
      {"Asinh", 1, "", unary<Primitive::asinh>},
      {"Atan", 1, "", unary<Primitive::atan>},
      {"Atanh", 1, "", unary<Primitive::atanh>},
      {"BitCast", 1, "to=TYPE", lower_bit_cast},
      {"BitShift", 2, "direction=LEFT|RIGHT", lower_bit_shift},
      {"BitwiseAnd", 2, "", binary<Primitive::bit_and>},
      {"BitwiseNot", 1, "", unary<Primitive::bit_not>},
      {"BitwiseOr", 2, "", binary<Primitive::bit_or>},
      {"BitwiseXor", 2, "", binary<Primitive::bit_xor>},
      // `saturate` and `round_mode` only affect 8-bit floats, which are refused as types.
      {"Cast", 1, "to=TYPE|NARROW saturate round_mode", lower_cast, 6},
      {"CastLike", 2, "saturate round_mode", lower_cast},
      {"Ceil", 1, "", unary<Primitive::ceil>},
      {"Cos", 1, "", unary<Primitive::cos>},
      {"Cosh", 1, "", unary<Primitive::cosh>},
      {"Div", 2, legacy, binary<Primitive::div>},
      {"Equal", 2, legacy, binary<Primitive::equal>},
      {"Erf", 1, "", unary<Primitive::erf>},
      {"Exp", 1, "", unary<Primitive::exp>},
      {"Expm1", 1, "", unary<Primitive::expm1>},
      {"Floor", 1, "", unary<Primitive::floor>},
      {"Greater", 2, legacy, swapped<Primitive::less>},
      {"GreaterOrEqual", 2, "", swapped<Primitive::less_equal>},
      {"IsInf", 1, "detect_negative detect_positive", lower_is_inf},
      {"IsNaN", 1, "", is_nan},
      {"Less", 2, legacy, binary<Primitive::less>},
      {"LessOrEqual", 2, "", binary<Primitive::less_equal>},
      {"Log", 1, "", unary<Primitive::log>},
      {"Log1p", 1, "", unary<Primitive::log1p>},
      {"Max", any_number, "", variadic<Primitive::max>},
      {"Mean", any_number, "", lower_mean},
      {"Min", any_number, "", variadic<Primitive::min>},
      {"Mod", 2, "fmod", lower_mod},
      {"Mul", 2, legacy, binary<Primitive::mul>},
      {"Neg", 1, "", unary<Primitive::neg>},
      {"Not", 1, "", unary<Primitive::bit_not>},
      {"Or", 2, legacy, binary<Primitive::bit_or>},
      {"Pow", 2, legacy, lower_pow},
      {"Reciprocal", 1, "", [](Value x) { return 1 / x; }},
      {"Round", 1, "", unary<Primitive::round>},
      {"Sign", 1, "", [](Value x) { return where(less(0, x), 1, where(less(x, 0), -1, x)); }},
      {"Sin", 1, "", unary<Primitive::sin>},
      {"Sinh", 1, "", unary<Primitive::sinh>},
      {"Sqrt", 1, "", unary<Primitive::sqrt>},
      {"Sub", 2, legacy, binary<Primitive::sub>},
      {"Sum", any_number, "", variadic<Primitive::add>},
      {"Tan", 1, "", unary<Primitive::tan>},
      {"Where", 3, "", [](Call& c) { return where(c.input(0), c.input(1), c.input(2)); }},
      {"Xor", 2, legacy, binary<Primitive::bit_xor>},
  });
  return table;
}

}  // namespace inferfuse::importer
