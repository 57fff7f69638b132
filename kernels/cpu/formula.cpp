#include "kernels/cpu/formula.h"

#include <algorithm>
#include <utility>

#include "graph/tensors/element.h"

namespace inferfuse::cpu {
namespace {

/// The values that an integer step can take.
struct Range {
  double low;
  double high;

  bool contains(const Range& other) const { return low <= other.low && other.high <= high; }
};

constexpr Range exact_in_float{-0x1p24, 0x1p24};

Range range_of(DataType type) {
  return visit_type(type, []<class T>(T) -> Range {
    if constexpr (std::is_integral_v<T>) {
      return {static_cast<double>(std::numeric_limits<T>::min()), static_cast<double>(std::numeric_limits<T>::max())};
    } else {
      return {-infinity, infinity};
    }
  });
}

/// Unbounded for the primitives that differ on integers and floats.
Range integer_range(const Step& step, const std::vector<Step>& steps, const std::vector<Range>& ranges) {
  if (step.primitive == Primitive::literal) return {step.number(), step.number()};
  if (step.primitive == Primitive::operand || step.type == DataType::boolean) return range_of(step.type);
  const Range a = ranges[step.arguments[std::max(arity(step.primitive) - 2, 0)]];
  const Range b = ranges[step.arguments[arity(step.primitive) - 1]];
  switch (step.primitive) {
    case Primitive::cast:
      return is_floating(steps[step.arguments[0]].type) ? range_of(step.type) : a;
    case Primitive::add:
      return {a.low + b.low, a.high + b.high};
    case Primitive::sub:
      return {a.low - b.high, a.high - b.low};
    case Primitive::min:
    case Primitive::max:
    case Primitive::select:
      return {std::min(a.low, b.low), std::max(a.high, b.high)};
    default:
      return {-infinity, infinity};
  }
}

/// Whether the step leaves the float as it is: a cast that needs no rounding, or taking off a zero point of 0.
bool changes_nothing(const Step& step, const std::vector<Step>& steps) {
  if (step.primitive == Primitive::sub) {
    const Step& subtrahend = steps[step.arguments[1]];
    return subtrahend.primitive == Primitive::literal && subtrahend.bits == 0;
  }
  if (step.primitive != Primitive::cast || step.type == DataType::boolean || is_short_floating(step.type)) return false;
  return step.type == DataType::float32 || !is_floating(steps[step.arguments[0]].type);
}

/// Turns a square into a product, and puts a number last, where it costs a map least.
Step simplified(Step step, const std::vector<Step>& steps) {
  const bool commutes = step.primitive == Primitive::add || step.primitive == Primitive::mul;
  if (commutes && steps[step.arguments[0]].primitive == Primitive::literal)
    std::swap(step.arguments[0], step.arguments[1]);
  if (step.primitive != Primitive::pow) return step;
  const Step& exponent = steps[step.arguments[1]];
  if (exponent.primitive != Primitive::literal || exponent.number() != 2) return step;
  return {Primitive::mul, step.type, {step.arguments[0], step.arguments[0]}};
}

}  // namespace

bool fits_float(DataType type) { return type == DataType::float32 || size_of(type) <= 2; }

bool Formula::supports(const Expression& expression, const Routines& routines) {
  const std::vector<Step>& steps = expression.steps();
  std::vector<Range> ranges;
  int operands = 0;
  for (const Step& step : steps) {
    const bool floating = is_floating(step.type);
    ranges.push_back(floating ? range_of(step.type) : integer_range(step, steps, ranges));
    const bool exact = floating ? fits_float(step.type)
                                : exact_in_float.contains(ranges.back()) && range_of(step.type).contains(ranges.back());
    const bool needs_map = arity(step.primitive) > 0 && !changes_nothing(step, steps);
    if (!exact || (needs_map && routines.find_map(step.primitive, step.type) == nullptr)) return false;
    if (step.primitive == Primitive::operand) operands = std::max(operands, step.arguments[0] + 1);
  }
  if (!fits_float(expression.type())) return false;
  // No step takes more than one temporary.
  return std::ssize(steps) <= max_temporaries ||
         Formula(expression, routines, -1, std::vector<bool>(operands)).temporaries_ <= max_temporaries;
}

Formula::Formula(const Expression& expression, const Routines& routines, int given, const std::vector<bool>& in_place) {
  // Steps that change nothing give way to their arguments.
  std::vector<Step> steps;
  std::vector<int> stand_in;
  for (Step step : expression.steps()) {
    const auto number = static_cast<int>(steps.size());
    const bool skipped = number != given && changes_nothing(step, steps);
    for (int i = 0; i < arity(step.primitive); ++i) step.arguments.at(i) = stand_in[step.arguments.at(i)];
    stand_in.push_back(skipped ? step.arguments[0] : number);
    steps.push_back(simplified(step, steps));
  }

  // What the kernel has computed is a leaf, which no idiom may look into.
  if (given >= 0) steps[given].primitive = Primitive::operand;

  struct Call {
    Map map = nullptr;
    std::vector<int> arguments;
  };
  std::vector<Call> calls(steps.size());
  std::vector<int> uses(steps.size());
  uses[stand_in.back()] = 1;
  for (int number = stand_in.back(); number >= 0; --number) {
    const Step& step = steps[number];
    if (uses[number] == 0 || arity(step.primitive) == 0) continue;
    const std::optional<IdiomMatch> match = match_idiom(steps, number);
    calls[number] = match ? Call{routines.find_idiom(match->idiom), match->arguments}
                          : Call{routines.find_map(step.primitive, step.type),
                                 {step.arguments.begin(), step.arguments.begin() + arity(step.primitive)}};
    for (const int argument : calls[number].arguments) ++uses[argument];
  }

  std::vector<Slot> slots(steps.size());
  std::vector<int> free;
  const auto emit = [&](Map map, const std::array<Slot, 3>& arguments) {
    if (free.empty()) free.push_back(temporaries_++);
    instructions_.push_back({map, arguments, free.back()});
    free.pop_back();
    return Slot{Slot::Kind::temporary, instructions_.back().temporary};
  };
  for (int number = 0; number < std::ssize(steps); ++number) {
    const Step& step = steps[number];
    if (uses[number] == 0) continue;
    if (number == given) {
      slots[number] = {Slot::Kind::given};
    } else if (step.primitive == Primitive::literal) {
      slots[number] = {Slot::Kind::literal, static_cast<int>(literals_.size())};
      literals_.emplace_back().copies.fill(static_cast<float>(step.number()));
    } else if (step.primitive == Primitive::operand) {
      const Slot operand{Slot::Kind::operand, step.arguments[0]};
      slots[number] = in_place[operand.number] ? operand : emit(nullptr, {operand});
    } else {
      std::array<Slot, 3> arguments;
      for (std::size_t i = 0; const int argument : calls[number].arguments) {
        const Slot slot = arguments.at(i++) = slots[argument];
        if (--uses[argument] == 0 && slot.kind == Slot::Kind::temporary) free.push_back(slot.number);
      }
      slots[number] = emit(calls[number].map, arguments);
    }
  }
  result_ = slots[stand_in.back()];
}

}  // namespace inferfuse::cpu
