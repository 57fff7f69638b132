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
    if (step.type != DataType::float32 || uses_of(number) > 1) return false;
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
      const Step& step = steps_[number];
      std::vector<int> arguments;
      for (int i = 0; i < arity(step.primitive); ++i) {
        const auto changed = numbers_.find({number, i});
        arguments.push_back(changed != numbers_.end() ? expression.literal(changed->second, DataType::float32)
                                                      : renumbered[step.arguments.at(i)]);
      }
      renumbered.push_back(number == division ? arguments[0] : append(expression, step, arguments));
    }
    return folded_;
  }

 private:
  static int append(Expression& expression, const Step& step, const std::vector<int>& arguments) {
    if (step.primitive == Primitive::operand) return expression.operand(step.arguments[0], step.type);
    if (step.primitive == Primitive::literal) return expression.literal(step.number(), step.type);
    if (step.primitive == Primitive::cast) return expression.cast(arguments[0], step.type);
    return expression.apply(step.primitive, arguments);
  }

  std::int64_t uses_of(int number) const {
    std::int64_t uses = 0;
    for (const Step& step : steps_)
      uses += std::count(step.arguments.begin(), step.arguments.begin() + arity(step.primitive), number);
    return uses;
  }

  /// Null unless the step is an operand that is a constant.
  Operand* constant_operand(int number) {
    const int position = steps_[number].arguments[0];
    if (steps_[number].primitive != Primitive::operand || position == folded_.result) return nullptr;
    Operand& operand = folded_.operands.at(position > folded_.result ? position - 1 : position);
    return operand.constant() != nullptr ? &operand : nullptr;
  }

  bool is_constant(int number) {
    return steps_[number].primitive == Primitive::literal || constant_operand(number) != nullptr;
  }

  bool divide_operand(int number) {
    Operand* operand = constant_operand(number);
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

}  // namespace inferfuse::cuda
