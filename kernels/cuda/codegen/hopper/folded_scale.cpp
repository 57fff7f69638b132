#include "kernels/cuda/codegen/hopper/folded_scale.h"

#include <algorithm>
#include <map>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"

namespace inferfuse::cuda {
namespace {

/// Beyond these scales, a constant might overflow or vanish where its term did not.
constexpr double least_folded_scale = 0x1p-40;
constexpr double largest_folded_scale = 0x1p40;

std::int64_t uses_of(const std::vector<Step>& steps, int number) {
  std::int64_t uses = 0;
  for (const Step& step : steps)
    uses += std::count(step.arguments.begin(), step.arguments.begin() + arity(step.primitive), number);
  return uses;
}

/// The steps `a`, `b` and `c` of `(result - a) * b + c`, if nothing else uses any step on the way.
std::optional<std::array<int, 3>> match_centred_sums(const Epilogue& epilogue) {
  const std::vector<Step>& steps = epilogue.expression.steps();
  int at = static_cast<int>(std::ranges::find(steps, Step{Primitive::operand, DataType::float32, {epilogue.result}}) -
                            steps.begin());
  std::array<int, 3> others{};
  for (std::size_t i = 0; const Primitive primitive : {Primitive::sub, Primitive::mul, Primitive::add}) {
    const auto user = std::ranges::find_if(
        steps, [&](const Step& step) { return step.primitive == primitive && step.arguments[0] == at; });
    if (user == steps.end() || uses_of(steps, at) > 1) return std::nullopt;
    others.at(i++) = user->arguments[1];
    at = static_cast<int>(user - steps.begin());
  }
  return uses_of(steps, others[0]) == 1 && uses_of(steps, others[2]) == 1 ? std::optional(others) : std::nullopt;
}

/// With 0 in place of one of its operands.
Epilogue without_operand(const Epilogue& epilogue, int dropped) {
  Epilogue rest = epilogue;
  rest.expression = {};
  const auto renumbered = [&](int position) { return position > dropped ? position - 1 : position; };
  std::vector<int> operands(epilogue.operands.size() + 1);
  for (const Step& step : epilogue.expression.steps()) {
    if (step.primitive != Primitive::operand) continue;
    const int position = step.arguments[0];
    operands[position] = position == dropped ? rest.expression.literal(0, step.type)
                                             : rest.expression.operand(renumbered(position), step.type);
  }
  rest.expression.inline_expression(epilogue.expression, operands);
  rest.operands.erase(rest.operands.begin() + (dropped > epilogue.result ? dropped - 1 : dropped));
  rest.result = renumbered(epilogue.result);
  return rest;
}

class ScaleFolder {
 public:
  ScaleFolder(const Epilogue& epilogue, double scale)
      : folded_(epilogue), steps_(epilogue.expression.steps()), scale_(scale) {}

  /// Notes what must change for a step's argument to be divided by the scale. Returns false if constants alone cannot
  /// do that.
  bool divide_argument(int user, int index) {
    const int number = steps_[user].arguments.at(index);
    const Step& step = steps_[number];
    if (step.primitive == Primitive::literal)
      return numbers_.emplace(std::pair{user, index}, step.number() / scale_).second;
    if (step.type != DataType::float32 || uses_of(steps_, number) > 1) return false;
    switch (step.primitive) {
      case Primitive::operand:
        return divide_operand(number);
      case Primitive::add:
      case Primitive::sub:
      case Primitive::min:
      case Primitive::max:
        return divide_argument(number, 0) && divide_argument(number, 1);
      case Primitive::mul:
        return divide_argument(number, is_constant(step.arguments[1]) ? 1 : 0);
      default:
        return false;
    }
  }

  /// With those changes, and without the step `division`.
  Epilogue without(int division) {
    Expression& expression = folded_.expression = {};
    std::vector<int> renumbered;
    for (int number = 0; number < std::ssize(steps_); ++number) {
      Step step = steps_[number];
      for (int i = 0; i < arity(step.primitive); ++i) {
        const auto changed = numbers_.find({number, i});
        step.arguments.at(i) = changed != numbers_.end() ? expression.literal(changed->second, DataType::float32)
                                                         : renumbered[step.arguments.at(i)];
      }
      renumbered.push_back(number == division ? step.arguments[0] : expression.append(step));
    }
    return folded_;
  }

 private:
  bool is_constant(int number) {
    return steps_[number].primitive == Primitive::literal || folded_.constant_at(steps_[number]) != nullptr;
  }

  bool divide_operand(int number) {
    Operand* operand = folded_.constant_at(steps_[number]);
    if (operand == nullptr || operand->layout.element != DataType::float32) return false;
    Graph scratch;
    operand->memory = *(scratch.add_constant(*operand->constant()) / scale_).constant();
    return true;
  }

  Epilogue folded_;
  const std::vector<Step>& steps_;
  double scale_;
  /// The new values of literals, by the step that takes them and their place among its arguments.
  std::map<std::pair<int, int>, double> numbers_;
};

}  // namespace

Epilogue with_folded_scale(const Epilogue& epilogue) {
  const std::vector<Step>& steps = epilogue.expression.steps();
  // A double would not hold every literal of 64 bits.
  const auto is_plain = [](const Step& step) { return step.type == DataType::float32 || is_8_bit(step.type); };
  if (!epilogue.requantises || !is_8_bit(epilogue.expression.type()) || epilogue.computed_operands > 0 ||
      !std::ranges::all_of(steps, is_plain))
    return epilogue;
  const auto rounding = std::ranges::find(steps, Primitive::round, &Step::primitive);
  if (rounding == steps.end()) return epilogue;
  const int division = rounding->arguments[0];
  const Step& divisor = steps[steps[division].arguments[1]];
  if (steps[division].primitive != Primitive::div || divisor.primitive != Primitive::literal ||
      divisor.number() < least_folded_scale || divisor.number() > largest_folded_scale)
    return epilogue;
  ScaleFolder folder(epilogue, divisor.number());
  return folder.divide_argument(division, 0) ? folder.without(division) : epilogue;
}

Epilogue with_folded_zero_point(const Epilogue& epilogue) {
  if (!epilogue.requantises || !epilogue.expression.contains(Primitive::round) || epilogue.partner >= 0 ||
      epilogue.computed_operands > 0)
    return epilogue;
  const std::optional<std::array<int, 3>> match = match_centred_sums(epilogue);
  if (!match) return epilogue;
  Epilogue folded = epilogue;
  const auto [a, b, c] = *match;
  const std::vector<Step>& steps = epilogue.expression.steps();
  Operand* bias = folded.constant_at(steps[c]);
  const auto lies_like_bias = [&](int step) {
    const Operand* operand = folded.constant_at(steps[step]);
    return operand != nullptr &&
           element_count(operand->constant()->type().shape) == element_count(bias->constant()->type().shape) &&
           coalesced(operand->layout) == coalesced(bias->layout);
  };
  const bool has_one_scale = steps[b].primitive == Primitive::literal;
  if (bias == nullptr || bias->layout.element != DataType::float32 || !lies_like_bias(a) ||
      !(has_one_scale || lies_like_bias(b)))
    return epilogue;
  Graph scratch;
  const auto wide = [&](int step) {
    const Value numbers = scratch.add_constant(*folded.constant_at(steps[step])->constant());
    return cast(reshape(numbers, bias->constant()->type().shape), DataType::float64);
  };
  bias->memory =
      *cast(wide(c) - (has_one_scale ? wide(a) * steps[b].number() : wide(a) * wide(b)), DataType::float32).constant();
  return without_operand(folded, steps[a].arguments[0]);
}

}  // namespace inferfuse::cuda
