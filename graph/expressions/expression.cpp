#include "graph/expressions/expression.h"

#include <algorithm>
#include <bit>

#include "graph/expressions/float8.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

/// The types that a primitive takes.
enum class Domain : std::uint8_t { any, number, floating, bits };

struct Signature {
  Primitive primitive;
  std::string_view name;
  int arity;
  Domain domain;
};

using enum Primitive;

constexpr auto signatures = std::to_array<Signature>({
    {operand, "operand", 0, Domain::any},
    {literal, "literal", 0, Domain::any},
    {cast, "cast", 1, Domain::any},
    {Primitive::select, "select", 3, Domain::any},
    {add, "add", 2, Domain::number},
    {sub, "sub", 2, Domain::number},
    {mul, "mul", 2, Domain::number},
    {Primitive::div, "div", 2, Domain::number},
    {rem, "rem", 2, Domain::number},
    {Primitive::pow, "pow", 2, Domain::number},
    {min, "min", 2, Domain::any},
    {max, "max", 2, Domain::any},
    {neg, "neg", 1, Domain::number},
    {Primitive::abs, "abs", 1, Domain::number},
    {Primitive::floor, "floor", 1, Domain::floating},
    {Primitive::ceil, "ceil", 1, Domain::floating},
    {Primitive::round, "round", 1, Domain::floating},
    {Primitive::sqrt, "sqrt", 1, Domain::floating},
    {Primitive::exp, "exp", 1, Domain::floating},
    {Primitive::expm1, "expm1", 1, Domain::floating},
    {Primitive::log, "log", 1, Domain::floating},
    {Primitive::log1p, "log1p", 1, Domain::floating},
    {sigmoid, "sigmoid", 1, Domain::floating},
    {Primitive::erf, "erf", 1, Domain::floating},
    {Primitive::sin, "sin", 1, Domain::floating},
    {Primitive::cos, "cos", 1, Domain::floating},
    {Primitive::tan, "tan", 1, Domain::floating},
    {Primitive::asin, "asin", 1, Domain::floating},
    {Primitive::acos, "acos", 1, Domain::floating},
    {Primitive::atan, "atan", 1, Domain::floating},
    {Primitive::sinh, "sinh", 1, Domain::floating},
    {Primitive::cosh, "cosh", 1, Domain::floating},
    {Primitive::tanh, "tanh", 1, Domain::floating},
    {Primitive::asinh, "asinh", 1, Domain::floating},
    {Primitive::acosh, "acosh", 1, Domain::floating},
    {Primitive::atanh, "atanh", 1, Domain::floating},
    {equal, "equal", 2, Domain::any},
    {less, "less", 2, Domain::any},
    {less_equal, "less_equal", 2, Domain::any},
    {bit_and, "bit_and", 2, Domain::bits},
    {bit_or, "bit_or", 2, Domain::bits},
    {bit_xor, "bit_xor", 2, Domain::bits},
    {bit_not, "bit_not", 1, Domain::bits},
    {shift_left, "shift_left", 2, Domain::bits},
    {shift_right, "shift_right", 2, Domain::bits},
    {e4m3_code, "e4m3_code", 1, Domain::floating},
    {e5m2_code, "e5m2_code", 1, Domain::floating},
});
static_assert(std::ranges::is_sorted(signatures, {}, &Signature::primitive) &&
              signatures.size() == static_cast<std::size_t>(signatures.back().primitive) + 1);

const Signature& signature_of(Primitive primitive) { return signatures.at(static_cast<std::size_t>(primitive)); }

bool accepts(Domain domain, DataType type) {
  if (domain == Domain::number) return type != DataType::boolean;
  return domain == Domain::any || (domain == Domain::floating) == is_floating(type);
}

std::string literal_text(const Step& step) {
  if (step.type == DataType::float32) return fmt::format("{}", static_cast<float>(step.number()));
  if (is_floating(step.type)) return fmt::format("{}:{}", step.number(), to_string(step.type));
  return fmt::format("{}:{}", step.bits, to_string(step.type));
}

}  // namespace

std::string_view to_string(Primitive primitive) { return signature_of(primitive).name; }

int arity(Primitive primitive) { return signature_of(primitive).arity; }

double Step::number() const { return is_floating(type) ? std::bit_cast<double>(bits) : static_cast<double>(bits); }

int Expression::operand(int number, DataType type) { return append({Primitive::operand, type, {number}}); }

int Expression::literal(const Tensor& scalar) {
  const Tensor wide = scalar.cast(is_floating(scalar.type()) ? DataType::float64 : DataType::int64);
  const auto bits = is_floating(scalar.type()) ? std::bit_cast<std::int64_t>(wide.elements<double>()[0])
                                               : wide.elements<std::int64_t>()[0];
  return append({Primitive::literal, scalar.type(), {}, bits});
}

int Expression::literal(double number, DataType type) {
  if (!is_short_floating(type)) return literal(make_tensor(type, {}, {number}));
  return append({Primitive::literal, type, {}, std::bit_cast<std::int64_t>(double{static_cast<float>(number)})});
}

int Expression::cast(int step, DataType type) { return append({Primitive::cast, type, {step}}); }

int Expression::apply(Primitive primitive, std::span<const int> arguments) {
  const Signature& signature = signature_of(primitive);
  if (std::ssize(arguments) != signature.arity) invalid("{} takes {} arguments", signature.name, signature.arity);
  const DataType type = steps_.at(arguments.back()).type;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const DataType expected = primitive == Primitive::select && i == 0 ? DataType::boolean : type;
    const DataType actual = steps_.at(arguments[i]).type;
    if (actual != expected)
      invalid("{} got {} where it needs {}", signature.name, to_string(actual), to_string(expected));
  }
  if (!accepts(signature.domain, type)) invalid("{} is not defined on {}", signature.name, to_string(type));

  const bool compares = primitive == equal || primitive == less || primitive == less_equal;
  Step step{primitive, compares ? DataType::boolean : format_encoded_by(primitive) ? DataType::uint8 : type};
  std::ranges::copy(arguments, step.arguments.begin());
  return append(step);
}

int Expression::inline_expression(const Expression& other, std::span<const int> operands) {
  std::vector<int> renumbered;
  for (Step step : other.steps_) {
    for (int i = 0; i < arity(step.primitive); ++i) step.arguments.at(i) = renumbered[step.arguments.at(i)];
    renumbered.push_back(step.primitive == Primitive::operand ? operands[step.arguments[0]] : append(step));
  }
  return renumbered.back();
}

bool Expression::contains(Primitive primitive) const {
  return std::ranges::find(steps_, primitive, &Step::primitive) != steps_.end();
}

int Expression::append(const Step& step) {
  const auto number = static_cast<int>(std::ranges::find(steps_, step) - steps_.begin());
  if (number == std::ssize(steps_)) steps_.push_back(step);
  return number;
}

std::string to_string(const Expression& expression) {
  const std::vector<Step>& steps = expression.steps();
  std::vector<int> uses(steps.size());
  for (const Step& step : steps) {
    for (int i = 0; i < arity(step.primitive); ++i) ++uses[step.arguments.at(i)];
  }

  std::string definitions;
  std::vector<std::string> terms;
  for (const Step& step : steps) {
    std::string term;
    if (step.primitive == operand) {
      term = fmt::format("x{}", step.arguments[0]);
    } else if (step.primitive == literal) {
      term = literal_text(step);
    } else {
      term = step.primitive == cast ? to_string(step.type) : to_string(step.primitive);
      for (int i = 0; i < arity(step.primitive); ++i) term += (i == 0 ? "(" : ", ") + terms[step.arguments.at(i)];
      term += ')';
      if (uses[terms.size()] > 1) {
        definitions += fmt::format("t{} = {}; ", terms.size(), term);
        term = fmt::format("t{}", terms.size());
      }
    }
    terms.push_back(std::move(term));
  }
  return definitions + terms.back();
}

}  // namespace inferfuse
