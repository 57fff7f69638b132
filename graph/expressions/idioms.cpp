#include "graph/expressions/idioms.h"

#include <algorithm>
#include <numbers>

namespace inferfuse {
namespace {

/// A tree of primitives. An operand stands for any step, and for the same one wherever it occurs.
struct Pattern {
  Primitive primitive;
  std::vector<Pattern> arguments;
  /// A literal's value, or an operand's number.
  float number = 0;
  /// What a cast gives.
  DataType type = DataType::float32;
};

Pattern literal_of(double number) { return {Primitive::literal, {}, static_cast<float>(number)}; }
Pattern operator+(const Pattern& a, const Pattern& b) { return {Primitive::add, {a, b}}; }
Pattern operator*(const Pattern& a, const Pattern& b) { return {Primitive::mul, {a, b}}; }

Pattern clamp(const Pattern& x, const Pattern& low, const Pattern& high) {
  return {Primitive::min, {{Primitive::max, {x, low}}, high}};
}

std::vector<std::pair<Idiom, Pattern>> list_idioms() {
  const Pattern x{Primitive::operand, {}, 0};
  const Pattern a{Primitive::operand, {}, 1};
  const Pattern b{Primitive::operand, {}, 2};
  std::vector<std::pair<Idiom, Pattern>> idioms{
      {Idiom::swish, x * Pattern{Primitive::sigmoid, {x}}},
      {Idiom::hard_swish, x * clamp(x * a + b, literal_of(0), literal_of(1))},
      {Idiom::leaky_relu, {Primitive::select, {{Primitive::less, {x, literal_of(0)}}, x * a, x}}},
      {Idiom::cube, {Primitive::pow, {x, literal_of(3)}}},
      {Idiom::dequantise, Pattern{Primitive::sub, {x, a}} * b},
      {Idiom::multiply_add, x * a + b}};
  const Pattern steps = Pattern{Primitive::round, {{Primitive::div, {x, a}}}} + b;
  idioms.emplace_back(Idiom::quantise_int8, Pattern{Primitive::cast, {steps}, 0, DataType::int8});
  idioms.emplace_back(Idiom::quantise_uint8, Pattern{Primitive::cast, {steps}, 0, DataType::uint8});
  const Pattern multiple = Pattern{Primitive::round, {x * a}} + b;
  idioms.emplace_back(Idiom::rescale_int8, Pattern{Primitive::cast, {multiple}, 0, DataType::int8});
  idioms.emplace_back(Idiom::rescale_uint8, Pattern{Primitive::cast, {multiple}, 0, DataType::uint8});
  // Hard swish as it was written before HardSigmoid took its place.
  const Pattern six = literal_of(6);
  const Pattern ramp = clamp(x + literal_of(3), literal_of(0), six);
  idioms.emplace_back(Idiom::hard_swish_of_six, Pattern{Primitive::div, {x * ramp, six}});
  idioms.emplace_back(Idiom::hard_swish_of_six, x * Pattern{Primitive::div, {ramp, six}});
  // Exporters spell GELU in several ways.
  const Pattern half = literal_of(0.5);
  for (const Pattern& scaled :
       {x * literal_of(std::numbers::sqrt2 / 2), Pattern{Primitive::div, {x, literal_of(std::numbers::sqrt2)}}}) {
    const Pattern gate = Pattern{Primitive::erf, {scaled}} + literal_of(1);
    for (const Pattern& gelu : {x * half * gate, x * gate * half, x * (gate * half)}) {
      idioms.emplace_back(Idiom::gelu, gelu);
    }
    // The half may have moved past the next product.
    idioms.emplace_back(Idiom::twice_gelu, x * gate);
  }
  return idioms;
}

/// `bound` has the step of each operand met so far, or -1.
bool matches(const Pattern& pattern, const std::vector<Step>& steps, int number, std::array<int, 3>& bound) {
  if (pattern.primitive == Primitive::operand) {
    int& step = bound.at(static_cast<std::size_t>(pattern.number));
    if (step < 0) step = number;
    return step == number;
  }
  Step step = steps[number];
  if (step.primitive != pattern.primitive || (step.primitive == Primitive::cast && step.type != pattern.type))
    return false;
  if (step.primitive == Primitive::literal) return static_cast<float>(step.number()) == pattern.number;
  const auto arguments_match = [&] {
    std::array<int, 3> trial = bound;
    for (std::size_t i = 0; i < pattern.arguments.size(); ++i) {
      if (!matches(pattern.arguments[i], steps, step.arguments.at(i), trial)) return false;
    }
    bound = trial;
    return true;
  };
  if (arguments_match()) return true;
  std::swap(step.arguments[0], step.arguments[1]);
  return (step.primitive == Primitive::add || step.primitive == Primitive::mul) && arguments_match();
}

}  // namespace

std::optional<IdiomMatch> match_idiom(const std::vector<Step>& steps, int number) {
  static const std::vector<std::pair<Idiom, Pattern>> idioms = list_idioms();
  for (const auto& [idiom, pattern] : idioms) {
    std::array bound{-1, -1, -1};
    if (matches(pattern, steps, number, bound)) return IdiomMatch{idiom, {bound.begin(), std::ranges::find(bound, -1)}};
  }
  return std::nullopt;
}

}  // namespace inferfuse
