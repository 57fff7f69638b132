#include "kernels/cuda/codegen/formula.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "graph/expressions/float8.h"
#include "graph/expressions/idioms.h"
#include "graph/numerics/quantised.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda {
namespace {

/// How far a step may stray, since the next rounding hides it.
enum class Slack : std::uint8_t {
  none,
  /// A quantiser follows whose ties are inexact already. Quick functions err no more.
  last_bits,
  /// Rounding to 16 bits, here or earlier, errs more than an activation's short way too.
  short_float,
};

std::vector<Slack> slack_of_steps(const Epilogue& epilogue, const Target& target) {
  using enum Primitive;
  constexpr std::array jumps{cast, Primitive::floor, Primitive::ceil, Primitive::round, rem, equal, less, less_equal};
  const std::vector<Step>& steps = epilogue.expression.steps();
  const auto arguments_of = [](const Step& step) { return std::span(step.arguments).first(arity(step.primitive)); };
  std::vector<bool> follows_result;
  for (const Step& step : steps) {
    follows_result.push_back(step.primitive == operand
                                 ? step.arguments[0] == epilogue.result
                                 : std::ranges::any_of(arguments_of(step), [&](int x) { return follows_result[x]; }));
  }
  std::vector slack(steps.size(), Slack::short_float);
  if (!is_short_floating(epilogue.output.layout.element) && !format_encoded_by(steps.back().primitive))
    slack.back() = Slack::none;
  const Slack before_quantiser = is_short_floating(target.narrow) ? Slack::short_float : Slack::last_bits;
  for (std::size_t i = steps.size(); i-- > 0;) {
    const Step& step = steps[i];
    if (step.type == DataType::float64) slack[i] = Slack::none;
    const bool quantises = epilogue.requantises && step.primitive == Primitive::round && follows_result[i];
    const Slack left = quantises                                       ? before_quantiser
                       : std::ranges::count(jumps, step.primitive) > 0 ? Slack::none
                                                                       : slack[i];
    for (const int argument : arguments_of(step)) slack[argument] = std::min(slack[argument], left);
  }
  return slack;
}

std::string literal_code(const Step& step) {
  if (!is_floating(step.type)) return fmt::format("{:#x}ull", static_cast<std::uint64_t>(step.bits));
  if (std::isfinite(step.number())) return fmt::format("{:#}", step.number());
  return fmt::format("__longlong_as_double({:#x}ull)", static_cast<std::uint64_t>(step.bits));
}

/// `cast(round(x * factor) + zero)`, to 8 bits.
struct Quantiser {
  DataType type;
  /// The step that gives x.
  int source;
  double factor;
  int zero;

  std::string arguments() const { return fmt::format("t{}, {:#}, {}", source, factor, zero); }
};

std::optional<Quantiser> match_quantiser(const Step& step, const std::vector<Step>& steps) {
  if (step.primitive != Primitive::cast || !is_8_bit(step.type)) return std::nullopt;
  const auto argument = [&](const Step& of, int index) { return steps[of.arguments.at(index)]; };
  const auto takes_number = [&](const Step& of, Primitive primitive) {
    return of.primitive == primitive && argument(of, 1).primitive == Primitive::literal;
  };
  const Step sum = argument(step, 0);
  const double zero = takes_number(sum, Primitive::add) ? argument(sum, 1).number() : 0;
  const Step rounded = takes_number(sum, Primitive::add) ? argument(sum, 0) : sum;
  if (rounded.primitive != Primitive::round || rounded.type != DataType::float32) return std::nullopt;
  if (zero != std::round(zero) || std::abs(zero) > 255) return std::nullopt;

  Quantiser quantiser{step.type, rounded.arguments[0], 1, static_cast<int>(zero)};
  if (const Step quotient = argument(rounded, 0); takes_number(quotient, Primitive::div)) {
    quantiser.source = quotient.arguments[0];
    quantiser.factor = 1 / argument(quotient, 1).number();
  }
  while (takes_number(steps[quantiser.source], Primitive::mul)) {
    quantiser.factor *= argument(steps[quantiser.source], 1).number();
    quantiser.source = steps[quantiser.source].arguments[0];
  }
  if (!std::isnormal(static_cast<float>(quantiser.factor)) ||
      !std::isnormal(static_cast<float>(quantiser.factor / 256)))
    return std::nullopt;
  // Saturation does the work of a ReLU.
  const Step& source = steps[quantiser.source];
  if (step.type == DataType::uint8 && zero == 0 && quantiser.factor > 0 && takes_number(source, Primitive::max) &&
      argument(source, 1).number() == 0)
    quantiser.source = source.arguments[0];
  return quantiser;
}

/// The short way to a step that quantises, or that takes 8 bits to float32 and subtracts a zero point.
std::optional<std::string> requantising_code(const Step& step, const std::vector<Step>& steps) {
  if (const auto quantiser = match_quantiser(step, steps))
    return fmt::format("primitive::coarse::quantise<{}>({})", device_type(step.type), quantiser->arguments());
  const bool subtracts = step.primitive == Primitive::sub && steps[step.arguments[1]].primitive == Primitive::literal;
  const Step& widened = subtracts ? steps[step.arguments[0]] : step;
  if (widened.primitive != Primitive::cast || widened.type != DataType::float32) return std::nullopt;
  const Step& narrow = steps[widened.arguments[0]];
  const double offset = subtracts ? steps[step.arguments[1]].number() : 0;
  if (!is_8_bit(narrow.type) || offset != std::round(offset) || std::abs(offset) > 255) return std::nullopt;
  if (const auto quantiser = match_quantiser(narrow, steps)) {
    return fmt::format("primitive::coarse::quantise_as_float<{}>({}, {})", device_type(narrow.type),
                       quantiser->arguments(), static_cast<int>(offset));
  }
  if (narrow.primitive != Primitive::operand || !match_quantiser(steps.back(), steps)) return std::nullopt;
  return fmt::format("x{}.centred({})", narrow.arguments[0], static_cast<int>(offset));
}

/// The short way to the last step of an activation.
std::optional<std::string> coarse_idiom_code(const std::vector<Step>& steps, int number) {
  const std::optional<IdiomMatch> match = is_floating(steps[number].type) ? match_idiom(steps, number) : std::nullopt;
  if (!match) return std::nullopt;
  const std::string_view name = match->idiom == Idiom::swish        ? "swish"
                                : match->idiom == Idiom::gelu       ? "gelu<1>"
                                : match->idiom == Idiom::twice_gelu ? "gelu<2>"
                                                                    : "";
  if (name.empty()) return std::nullopt;
  return fmt::format("primitive::coarse::{}(t{})", name, match->arguments[0]);
}

std::string step_code(const Step& step, const std::vector<Step>& steps, Slack slack) {
  const auto [a, b, c] = step.arguments;
  if (step.primitive == Primitive::operand) return fmt::format("x{}", a);
  if (step.primitive == Primitive::literal) return literal_code(step);
  if (step.primitive == Primitive::cast) return fmt::format("primitive::cast<{}>(t{})", device_type(step.type), a);

  const bool coarse = slack != Slack::none && is_floating(step.type);
  if (coarse && step.primitive == Primitive::div && steps[b].primitive == Primitive::literal &&
      std::isnormal(static_cast<float>(1 / steps[b].number()))) {
    return fmt::format("t{} * (1 / t{})", a, b);
  }
  const bool has_coarse_form =
      step.primitive == Primitive::sigmoid || step.primitive == Primitive::exp || step.primitive == Primitive::erf;
  std::string code =
      fmt::format("primitive::{}{}(", coarse && has_coarse_form ? "coarse::" : "", to_string(step.primitive));
  for (int i = 0; i < arity(step.primitive); ++i) code += fmt::format("{}t{}", i > 0 ? ", " : "", step.arguments.at(i));
  return code + ')';
}

}  // namespace

std::string formula_struct(std::string_view name, const Epilogue& epilogue, const Target& target) {
  std::string parameters = epilogue.result >= 0 ? fmt::format("auto x{}", epilogue.result) : "auto";
  for (int i = 0; i < std::ssize(epilogue.operands) + epilogue.computed_operands; ++i) {
    parameters += fmt::format(", auto x{}", epilogue.result >= 0 && i >= epilogue.result ? i + 1 : i);
  }
  const std::vector<Step>& steps = epilogue.expression.steps();
  const std::vector<Slack> slack = slack_of_steps(epilogue, target);
  const auto last_quantiser = epilogue.requantises ? match_quantiser(steps.back(), steps) : std::nullopt;
  std::string lines;
  for (int i = 0; i < std::ssize(steps) - (last_quantiser ? 1 : 0); ++i) {
    std::optional<std::string> shortcut = slack[i] == Slack::short_float ? coarse_idiom_code(steps, i) : std::nullopt;
    if (!shortcut && epilogue.requantises) shortcut = requantising_code(steps[i], steps);
    lines += fmt::format("      const Wide<{}> t{} = {};\n", device_type(steps[i].type), i,
                         shortcut.value_or(step_code(steps[i], steps, slack[i])));
  }
  const std::string byte =
      last_quantiser ? fmt::format("    using Byte = {};\n", device_type(last_quantiser->type)) : "";
  const std::string result = last_quantiser ? fmt::format("primitive::coarse::steps({})", last_quantiser->arguments())
                                            : fmt::format("t{}", steps.size() - 1);
  return fmt::format(
      "  struct {} {{\n{}    static __forceinline__ auto apply({}) {{\n{}      return {};\n    }}\n  }};\n", name, byte,
      parameters, lines, result);
}

}  // namespace inferfuse::cuda
