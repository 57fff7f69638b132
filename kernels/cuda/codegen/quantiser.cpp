#include "kernels/cuda/codegen/quantiser.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "graph/numerics/quantised.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda {
namespace {

bool is_zero_point(double number) { return number == std::round(number) && std::abs(number) <= 255; }

/// The kernels also use a 256th of it.
bool is_factor(double number) {
  return std::isnormal(static_cast<float>(number)) && std::isnormal(static_cast<float>(number / 256));
}

/// The literal that is the step's second argument, if the step is a `primitive` in float32.
std::optional<double> number_of(const Step& step, Primitive primitive, const std::vector<Step>& steps) {
  if (step.primitive != primitive || step.type != DataType::float32) return std::nullopt;
  const Step& second = steps[step.arguments[1]];
  return second.primitive == Primitive::literal ? std::optional(second.number()) : std::nullopt;
}

/// `float32(bytes) - offset`
struct Widening {
  const Step& bytes;
  int offset;
};

std::optional<Widening> match_widening(const Step& step, const std::vector<Step>& steps) {
  const std::optional<double> offset = number_of(step, Primitive::sub, steps);
  const Step& widened = offset ? steps[step.arguments[0]] : step;
  if (widened.primitive != Primitive::cast || widened.type != DataType::float32) return std::nullopt;
  const Step& bytes = steps[widened.arguments[0]];
  if (!is_8_bit(bytes.type) || !is_zero_point(offset.value_or(0))) return std::nullopt;
  return Widening{bytes, static_cast<int>(offset.value_or(0))};
}

/// Whether the step is a literal or a short constant, and none of its numbers is larger than a zero point can be.
bool has_zero_points(const Step& step, const Epilogue& epilogue) {
  constexpr std::int64_t most_columns = 1 << 18;
  if (step.primitive == Primitive::literal) return is_zero_point(step.number());
  const Operand* operand = epilogue.constant_at(step);
  return operand != nullptr && element_count(operand->constant()->type().shape) <= most_columns &&
         std::ranges::all_of(to_doubles(operand->constant()->value()), is_zero_point);
}

/// The short way to `round(x) + zero` or `round(x) - zero`. It errs only for an `x` beyond 2^22, so a bound must
/// follow.
std::optional<std::string> shifted_steps_code(const Step& step, const Epilogue& epilogue) {
  const std::vector<Step>& steps = epilogue.expression.steps();
  if ((step.primitive != Primitive::add && step.primitive != Primitive::sub) || step.type != DataType::float32)
    return std::nullopt;
  const Step& rounding = steps[step.arguments[0]];
  if (rounding.primitive != Primitive::round || !has_zero_points(steps[step.arguments[1]], epilogue))
    return std::nullopt;
  return fmt::format("primitive::coarse::whole_steps(t{}, 1) {} t{}", rounding.arguments[0],
                     step.primitive == Primitive::add ? '+' : '-', step.arguments[1]);
}

/// The same for that between 0 and 255, as in a quantiser whose bounds vary with the column.
std::optional<std::string> bounded_steps_code(const Step& step, const Epilogue& epilogue) {
  const std::vector<Step>& steps = epilogue.expression.steps();
  if (number_of(step, Primitive::min, steps) != 255) return std::nullopt;
  const Step& raised = steps[step.arguments[0]];
  if (number_of(raised, Primitive::max, steps) != 0) return std::nullopt;
  const std::optional<std::string> shifted = shifted_steps_code(steps[raised.arguments[0]], epilogue);
  return shifted ? std::optional(fmt::format("primitive::min(primitive::max({}, 0.0f), 255.0f)", *shifted))
                 : std::nullopt;
}

/// Takes in that the source lies between two numbers. Returns false, and changes nothing, if no result would be left.
bool narrow(Quantiser& quantiser, double least, double most) {
  const double factor = static_cast<float>(quantiser.factor);
  const double low = std::max<double>(quantiser.low, std::nearbyint(least * factor));
  const double high = std::min<double>(quantiser.high, std::nearbyint(most * factor));
  if (factor < 0 || std::isnan(least) || std::isnan(most) || low > high) return false;
  quantiser.low = static_cast<int>(low);
  quantiser.high = static_cast<int>(high);
  return true;
}

bool fold_bound(Quantiser& quantiser, const Step& step, const std::vector<Step>& steps) {
  if (const auto least = number_of(step, Primitive::max, steps)) return narrow(quantiser, *least, INFINITY);
  const auto most = number_of(step, Primitive::min, steps);
  return most && narrow(quantiser, -INFINITY, *most);
}

bool fold_scale(Quantiser& quantiser, const Step& step, const std::vector<Step>& steps) {
  const auto times = number_of(step, Primitive::mul, steps);
  const auto over = number_of(step, Primitive::div, steps);
  const double factor = times ? quantiser.factor * *times : over ? quantiser.factor / *over : 0;
  if (is_factor(factor)) quantiser.factor = factor;
  return is_factor(factor);
}

/// Whether the step is no minimum or maximum with a fraction, which a conversion would cut off.
bool stays_whole(const Step& step, const std::vector<Step>& steps) {
  const double bound =
      number_of(step, step.primitive == Primitive::min ? Primitive::min : Primitive::max, steps).value_or(0);
  return bound == std::round(bound);
}

}  // namespace

std::string Quantiser::unrounded() const {
  std::string code = fmt::format("primitive::coarse::steps({}, {:#}, {})", source, factor, zero);
  if (low + zero > lowest_of(type)) code = fmt::format("primitive::max({}, {}.0f)", code, low + zero);
  if (high + zero < lowest_of(type) + 255) code = fmt::format("primitive::min({}, {}.0f)", code, high + zero);
  return code;
}

std::optional<Quantiser> match_quantiser(const Step& step, const Epilogue& epilogue) {
  const std::vector<Step>& steps = epilogue.expression.steps();
  if (step.primitive != Primitive::cast || !is_8_bit(step.type)) return std::nullopt;
  int at = step.arguments[0];
  const auto go_back = [&] { at = steps[at].arguments[0]; };
  const std::optional<double> added = number_of(steps[at], Primitive::add, steps);
  if (!is_zero_point(added.value_or(0))) return std::nullopt;
  if (added) go_back();
  const auto zero = static_cast<int>(added.value_or(0));
  Quantiser quantiser{step.type, {}, 1, lowest_of(step.type) - zero, lowest_of(step.type) + 255 - zero, zero};
  while (stays_whole(steps[at], steps) && fold_bound(quantiser, steps[at], steps)) go_back();
  if (steps[at].primitive != Primitive::round || steps[at].type != DataType::float32) return std::nullopt;
  go_back();
  while (fold_scale(quantiser, steps[at], steps) || fold_bound(quantiser, steps[at], steps)) go_back();

  quantiser.source = shifted_steps_code(steps[at], epilogue).value_or(fmt::format("t{}", at));
  const std::optional<Widening> widening = match_widening(steps[at], steps);
  const std::optional<Quantiser> earlier = widening ? match_quantiser(widening->bytes, epilogue) : std::nullopt;
  if (widening && earlier && earlier->zero == widening->offset && narrow(quantiser, earlier->low, earlier->high))
    quantiser.source = fmt::format("primitive::coarse::whole_steps({}, {:#})", earlier->source, earlier->factor);
  return quantiser;
}

std::optional<std::string> requantising_code(const Step& step, const Epilogue& epilogue) {
  const std::vector<Step>& steps = epilogue.expression.steps();
  if (const auto quantiser = match_quantiser(step, epilogue))
    return fmt::format("round_to_bytes<{}>(splat<1>({}))[0]", device_type(step.type), quantiser->unrounded());
  if (std::optional<std::string> bounded = bounded_steps_code(step, epilogue)) return bounded;
  const std::optional<Widening> widening = match_widening(step, steps);
  if (!widening) return std::nullopt;
  if (const auto quantiser = match_quantiser(widening->bytes, epilogue)) {
    return fmt::format("primitive::coarse::bounded_steps({}, {:#}, {}, {}, {})", quantiser->source, quantiser->factor,
                       quantiser->low, quantiser->high, quantiser->zero - widening->offset);
  }
  if (widening->bytes.primitive != Primitive::operand || !match_quantiser(steps.back(), epilogue)) return std::nullopt;
  return fmt::format("x{}.centred({})", widening->bytes.arguments[0], widening->offset);
}

}  // namespace inferfuse::cuda
