#include "kernels/cpu/formula.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "graph/numerics/quantised.h"
#include "graph/tensors/element.h"
#include "kernels/cpu/quantiser.h"

namespace inferfuse::cpu {
namespace {

/// The values that an integer step can take.
struct Range {
  double low;
  double high;

  bool contains(const Range& other) const { return low <= other.low && other.high <= high; }
};

constexpr Range exact_in_float{-0x1p24, 0x1p24};
constexpr int max_loops_without_table = 2;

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

/// One vector loop, and the steps that are its arguments.
struct Call {
  Map map = nullptr;
  std::vector<int> arguments;
  /// Stands in place of the map. Its second and third arguments may be missing, as -1.
  std::optional<Quantiser> quantiser;
};

Call call_for(const std::vector<Step>& steps, int number, const Routines& routines) {
  if (const std::optional<IdiomMatch> match = match_idiom(steps, number))
    return {routines.find_idiom(match->idiom), match->arguments};
  const Step& step = steps[number];
  return {routines.find_map(step.primitive, step.type),
          {step.arguments.begin(), step.arguments.begin() + arity(step.primitive)}};
}

/// For each step, the earliest 8-bit step that alone decides its value, or -1.
std::vector<int> deciding_bytes(const std::vector<Step>& steps) {
  std::vector<int> bytes;
  for (const Step& step : steps) {
    std::set<int> sources;
    for (int i = 0; i < arity(step.primitive); ++i) {
      if (steps[step.arguments.at(i)].primitive != Primitive::literal) sources.insert(bytes[step.arguments.at(i)]);
    }
    const int source = sources.size() == 1 ? *sources.begin() : -1;
    bytes.push_back(source < 0 && is_8_bit(step.type) ? static_cast<int>(bytes.size()) : source);
  }
  return bytes;
}

/// What the steps that one 8-bit step decides give for each of its bytes.
class ByteTables {
 public:
  using Table = std::array<float, 256>;

  ByteTables(const std::vector<Step>& steps, int byte, const Routines& routines) : steps_(steps), routines_(routines) {
    const int highest = steps[byte].type == DataType::int8 ? 127 : 255;
    for (int bits = 0; float& number : tables_[byte]) {
      number = static_cast<float>(bits <= highest ? bits : bits - 256);
      ++bits;
    }
  }

  const Table& of(int number) {
    if (tables_.contains(number)) return tables_[number];
    Table& table = tables_[number];
    if (steps_[number].primitive == Primitive::literal) {
      table.fill(static_cast<float>(steps_[number].number()));
      return table;
    }
    const Call call = call_for(steps_, number, routines_);
    std::array<Source, 3> arguments{};
    for (std::size_t i = 0; i < call.arguments.size(); ++i) arguments.at(i) = {of(call.arguments[i]).data(), 0};
    call.map(arguments, {table.data(), 0}, {1, std::ssize(table)});
    ++loops_;
    return table;
  }

  /// How many the tables so far took.
  int loops() const { return loops_; }

 private:
  const std::vector<Step>& steps_;
  const Routines& routines_;
  std::map<int, Table> tables_;
  int loops_ = 0;
};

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

  const std::vector<int> bytes = deciding_bytes(steps);
  std::vector<Call> calls(steps.size());
  std::map<int, Slot> tables;
  std::vector<int> uses(steps.size());
  uses[stand_in.back()] = 1;
  for (int number = stand_in.back(); number >= 0; --number) {
    if (uses[number] == 0 || arity(steps[number].primitive) == 0) continue;
    const std::optional<QuantiserMatch> match = match_quantiser(steps, number);
    calls[number] = match ? Call{nullptr, {match->arguments.begin(), match->arguments.end()}, match->quantiser}
                          : call_for(steps, number, routines);
    if (const int byte = bytes[number]; byte >= 0) {
      // A quantised activation is a long way from one byte to another.
      ByteTables tabulated(steps, byte, routines);
      const ByteTables::Table& table = tabulated.of(number);
      if (tabulated.loops() > max_loops_without_table) {
        calls[number] = {routines.look_up, {byte}};
        tables[number] = add_literals(table);
      }
    }
    for (const int argument : calls[number].arguments) {
      if (argument >= 0) ++uses[argument];
    }
  }

  std::vector<Slot> slots(steps.size());
  std::vector<int> free;
  const auto emit = [&](const Call& call, const std::array<Slot, 3>& arguments) {
    if (free.empty()) free.push_back(temporaries_++);
    instructions_.push_back({call.map, call.quantiser, arguments, free.back()});
    free.pop_back();
    return Slot{Slot::Kind::temporary, instructions_.back().temporary};
  };
  for (int number = 0; number < std::ssize(steps); ++number) {
    const Step& step = steps[number];
    if (uses[number] == 0) continue;
    if (number == given) {
      slots[number] = {Slot::Kind::given};
    } else if (step.primitive == Primitive::literal) {
      slots[number] = add_number(static_cast<float>(step.number()));
    } else if (step.primitive == Primitive::operand) {
      const Slot operand{Slot::Kind::operand, step.arguments[0]};
      slots[number] = in_place[operand.number] ? operand : emit({}, {operand});
    } else {
      std::array<Slot, 3> arguments;
      for (std::size_t i = 0; i < calls[number].arguments.size(); ++i) {
        const int argument = calls[number].arguments[i];
        const Slot slot = arguments.at(i) = argument >= 0 ? slots[argument] : add_number(i == 1 ? 1 : 0);
        if (slot.kind == Slot::Kind::temporary && --uses[argument] == 0) free.push_back(slot.number);
      }
      if (tables.contains(number)) arguments[1] = tables[number];
      slots[number] = emit(calls[number], arguments);
    }
  }
  result_ = slots[stand_in.back()];
}

Formula::Slot Formula::add_number(float number) {
  std::array<float, max_lanes> copies{};
  copies.fill(number);
  return add_literals(copies);
}

Formula::Slot Formula::add_literals(std::span<const float> numbers) {
  const Slot slot{Slot::Kind::literal, static_cast<int>(literals_.size())};
  literals_.insert(literals_.end(), numbers.begin(), numbers.end());
  return slot;
}

}  // namespace inferfuse::cpu
