#include "kernels/cuda/codegen/byte_table.h"

#include <algorithm>
#include <span>
#include <vector>

#include "graph/numerics/quantised.h"
#include "graph/tensors/element.h"

namespace inferfuse::cuda {
namespace {

/// A single change of scale takes fewer, and is as quick without a table.
constexpr int least_instructions = 12;

/// What a step depends on.
struct Origin {
  static constexpr int literals = -1;
  static constexpr int anything = -2;

  /// One of those, or the number of a step that converts to 8 bits.
  int key = literals;
  /// On the longest way from there.
  int instructions = 0;
};

std::vector<Origin> origins_of(const std::vector<Step>& steps) {
  std::vector<Origin> origins;
  origins.reserve(steps.size());
  for (const Step& step : steps) {
    Origin origin{step.primitive == Primitive::operand ? Origin::anything : Origin::literals};
    for (const int argument : std::span(step.arguments).first(arity(step.primitive))) {
      const Origin& other = origins[argument];
      if (other.key == Origin::literals) continue;
      origin.key = origin.key == Origin::literals || origin.key == other.key ? other.key : Origin::anything;
      origin.instructions = std::max(origin.instructions, other.instructions + instructions_of(step));
    }
    const bool is_key = origin.key == Origin::anything && step.primitive == Primitive::cast && is_8_bit(step.type);
    origins.push_back(is_key ? Origin{static_cast<int>(origins.size())} : origin);
  }
  return origins;
}

/// Returns the number of the copy. `numbers` are those of the earlier steps' copies.
int copy_step(Expression& to, Step step, const std::vector<int>& numbers) {
  for (int& argument : std::span(step.arguments).first(arity(step.primitive))) argument = numbers[argument];
  return to.append(step);
}

/// The steps from `key` to `last`.
Epilogue entry_of(const Epilogue& whole, const std::vector<Origin>& origins, int key, int last) {
  const std::vector<Step>& steps = whole.expression.steps();
  Epilogue entry = whole;
  entry.expression = {};
  entry.result = 0;
  entry.operands.clear();
  entry.computed_operands = 0;
  entry.output.layout.element = steps[last].type;
  std::vector<int> numbers(steps.size());
  numbers[key] = entry.expression.operand(0, steps[key].type);
  for (int i = 0; i <= last; ++i) {
    if (i != key && (origins[i].key == key || origins[i].key == Origin::literals))
      numbers[i] = copy_step(entry.expression, steps[i], numbers);
  }
  return entry;
}

/// No two steps are equal, so each keeps its number.
Epilogue with_operand_at(const Epilogue& whole, int number) {
  Epilogue rest = whole;
  rest.expression = {};
  for (int i = 0; const Step& step : whole.expression.steps())
    rest.expression.append(i++ == number ? Step{Primitive::operand, step.type, {whole.operand_count()}} : step);
  return rest;
}

}  // namespace

std::optional<TabledEpilogue> with_byte_table(const Epilogue& epilogue) {
  const std::vector<Step>& steps = epilogue.expression.steps();
  const std::vector<Origin> origins = origins_of(steps);
  const auto gain_at = [&](int i) {
    return origins[i].key >= 0 && is_8_bit(steps[i].type) ? origins[i].instructions : 0;
  };
  int last = 0;
  for (int i = 0; i < std::ssize(steps); ++i) last = gain_at(i) > gain_at(last) ? i : last;
  if (gain_at(last) < least_instructions) return std::nullopt;
  const int key = origins[last].key;
  std::optional<Quantiser> position = match_quantiser(steps[key], epilogue);
  if (!position) return std::nullopt;
  position->zero -= lowest_of(position->type);
  position->type = DataType::uint8;
  return TabledEpilogue{entry_of(epilogue, origins, key, last), with_operand_at(epilogue, last), *position};
}

}  // namespace inferfuse::cuda
