#include "kernels/cpu/quantiser.h"

#include <algorithm>
#include <cmath>

#include "graph/numerics/quantised.h"

namespace inferfuse::cpu {
namespace {

/// NaN if the step is no literal.
float number_of(const Step& step) {
  return step.primitive == Primitive::literal ? static_cast<float>(step.number())
                                              : std::numeric_limits<float>::quiet_NaN();
}

/// If step `number` is `primitive(x, literal)`, goes back to `x` and returns the literal.
std::optional<float> peel(const std::vector<Step>& steps, int& number, Primitive primitive) {
  const Step& step = steps[number];
  if (step.primitive != primitive || std::isnan(number_of(steps[step.arguments[1]]))) return std::nullopt;
  number = step.arguments[0];
  return number_of(steps[step.arguments[1]]);
}

/// Goes back past any clamps, and narrows the quantiser's bounds by them.
void take_clamps(const std::vector<Step>& steps, int& number, Quantiser& quantiser) {
  for (;;) {
    if (const std::optional<float> low = peel(steps, number, Primitive::max)) {
      quantiser.low = std::clamp(*low, quantiser.low, quantiser.high);
    } else if (const std::optional<float> high = peel(steps, number, Primitive::min)) {
      quantiser.high = std::clamp(*high, quantiser.low, quantiser.high);
    } else {
      return;
    }
  }
}

std::array<int, 3> as_multiply_add(const std::vector<Step>& steps, int number) {
  const Step& step = steps[number];
  if (const std::optional<IdiomMatch> match = match_idiom(steps, number)) {
    const std::vector<int>& parts = match->arguments;
    return match->idiom == Idiom::multiply_add ? std::array{parts[0], parts[1], parts[2]} : std::array{number, -1, -1};
  }
  if (step.primitive == Primitive::mul) return {step.arguments[0], step.arguments[1], -1};
  if (step.primitive == Primitive::add) return {step.arguments[0], -1, step.arguments[1]};
  return {number, -1, -1};
}

}  // namespace

std::optional<QuantiserMatch> match_quantiser(const std::vector<Step>& steps, int number) {
  const std::optional<float> factor = peel(steps, number, Primitive::mul);
  const float taken_off = factor ? peel(steps, number, Primitive::sub).value_or(0) : 0;
  const std::optional<IdiomMatch> match = match_idiom(steps, number);
  if (!match || (match->idiom != Idiom::quantise_int8 && match->idiom != Idiom::quantise_uint8)) return std::nullopt;

  const float step = number_of(steps[match->arguments[1]]);
  const float zero = number_of(steps[match->arguments[2]]);
  const bool is_ordinary = step > Quantiser::least_step && step < Quantiser::largest_step && std::abs(zero) < 256 &&
                           zero == std::trunc(zero);
  // A negative factor would make the zeros negative.
  if (!is_ordinary || (factor && (taken_off != zero || *factor <= 0))) return std::nullopt;

  const auto lowest = static_cast<float>(lowest_of(steps[number].type));
  Quantiser quantiser{.low = (lowest - zero) * step,
                      .high = (lowest + 255 - zero) * step,
                      .in_place_of_nan = -zero * step,
                      .step = step,
                      .factor = factor.value_or(1),
                      .offset = factor ? 0 : zero + 0.0F};
  int input = match->arguments[0];
  take_clamps(steps, input, quantiser);
  return QuantiserMatch{quantiser, as_multiply_add(steps, input)};
}

}  // namespace inferfuse::cpu
