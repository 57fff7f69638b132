#include "kernels/cuda/codegen/formula.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "graph/expressions/float8.h"
#include "graph/expressions/idioms.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/byte_table.h"
#include "kernels/cuda/codegen/quantiser.h"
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

bool requantises(const Epilogue& epilogue, const Target& target) {
  return epilogue.requantises || (epilogue.follows_product && is_short_floating(target.narrow));
}

bool is_looked_up(const Step& step, const Epilogue& epilogue) {
  return step.primitive == Primitive::operand && step.arguments[0] == epilogue.operand_count();
}

std::vector<Slack> slack_of_steps(const Epilogue& epilogue, const Target& target) {
  using enum Primitive;
  constexpr std::array jumps{cast, Primitive::floor, Primitive::ceil, Primitive::round, rem, equal, less, less_equal};
  const std::vector<Step>& steps = epilogue.expression.steps();
  const auto arguments_of = [](const Step& step) { return std::span(step.arguments).first(arity(step.primitive)); };
  std::vector<bool> follows_result;
  follows_result.reserve(steps.size());
  for (const Step& step : steps) {
    follows_result.push_back(step.primitive == operand
                                 ? step.arguments[0] == epilogue.result || is_looked_up(step, epilogue)
                                 : std::ranges::any_of(arguments_of(step), [&](int x) { return follows_result[x]; }));
  }
  std::vector slack(steps.size(), Slack::short_float);
  if (!is_short_floating(epilogue.output.layout.element) && !format_encoded_by(steps.back().primitive))
    slack.back() = Slack::none;
  const Slack before_quantiser = is_short_floating(target.narrow) ? Slack::short_float : Slack::last_bits;
  for (std::size_t i = steps.size(); i-- > 0;) {
    const Step& step = steps[i];
    if (step.type == DataType::float64) slack[i] = Slack::none;
    const bool quantises = requantises(epilogue, target) && step.primitive == Primitive::round && follows_result[i];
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

/// `lookup` is the line that defines the operand after the last, if the expression reads one.
std::string struct_code(std::string_view name, const Epilogue& epilogue, const Target& target,
                        std::string_view lookup = {}) {
  std::string parameters = epilogue.result >= 0 ? fmt::format("auto x{}", epilogue.result) : "auto";
  for (int i = 0; i < epilogue.operand_count(); ++i) {
    if (i != epilogue.result) parameters += fmt::format(", auto x{}", i);
  }
  const std::vector<Step>& steps = epilogue.expression.steps();
  const std::vector<Slack> slack = slack_of_steps(epilogue, target);
  const auto last_quantiser = requantises(epilogue, target) ? match_quantiser(steps.back(), epilogue) : std::nullopt;
  std::string lines;
  for (int i = 0; i < std::ssize(steps) - (last_quantiser ? 1 : 0); ++i) {
    if (is_looked_up(steps[i], epilogue)) lines += lookup;
    std::optional<std::string> shortcut = slack[i] == Slack::short_float ? coarse_idiom_code(steps, i) : std::nullopt;
    if (!shortcut && requantises(epilogue, target)) shortcut = requantising_code(steps[i], epilogue);
    lines += fmt::format("      const Wide<{}> t{} = {};\n", device_type(steps[i].type), i,
                         shortcut.value_or(step_code(steps[i], steps, slack[i])));
  }
  const std::string byte =
      last_quantiser ? fmt::format("    using Byte = {};\n", device_type(last_quantiser->type)) : "";
  const std::string result = last_quantiser ? last_quantiser->unrounded() : fmt::format("t{}", steps.size() - 1);
  return fmt::format(
      "  struct {} {{\n{}    static __forceinline__ auto apply({}) {{\n{}      return {};\n    }}\n  }};\n", name, byte,
      parameters, lines, result);
}

}  // namespace

FormulaCode formula_code(std::string_view name, const Epilogue& epilogue, const Target& target) {
  const auto tabled = requantises(epilogue, target) ? with_byte_table(epilogue) : std::nullopt;
  if (!tabled) return {struct_code(name, epilogue, target)};
  const std::string entry = fmt::format("{}Entry", name);
  const std::string lookup = fmt::format("      const auto x{} = {}Table::at({});\n", epilogue.operand_count(), name,
                                         tabled->position.unrounded());
  const std::vector<Step>& steps = tabled->entry.expression.steps();
  return {struct_code(entry, tabled->entry, target) + struct_code(name, tabled->rest, target, lookup),
          fmt::format("{}, {}, {}", entry, device_type(steps.front().type), device_type(steps.back().type))};
}

}  // namespace inferfuse::cuda
