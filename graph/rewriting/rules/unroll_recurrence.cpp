#include "graph/ir/build.h"
#include "graph/operators/matmul.h"
#include "graph/operators/recurrence.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// One block reads so many weights in about the time that a step's launches take.
constexpr std::int64_t most_weights_for_a_block = 400'000;
/// Its eight blocks read what they cannot hold more slowly than one block alone does.
constexpr std::int64_t most_weights_for_a_cluster = 1'350'000;
constexpr std::int64_t most_steps = 512;

/// Adds a node for each step of the formula, which later rules join again.
Value replay(const Expression& formula, const Values& operands) {
  std::vector<Term> terms;
  for (const Step& step : formula.steps()) {
    std::vector<Term> arguments(arity(step.primitive));
    for (std::size_t i = 0; i < arguments.size(); ++i) arguments[i] = terms[step.arguments.at(i)];
    terms.push_back(step.primitive == Primitive::operand   ? term(operands[step.arguments[0]])
                    : step.primitive == Primitive::literal ? term(step.number())
                    : step.primitive == Primitive::cast    ? term(cast(std::get<Value>(arguments[0]), step.type))
                                                           : term(pointwise(step.primitive, arguments)));
  }
  return std::get<Value>(terms.back());
}

/// The result of one direction, [time + states, batch, 1, size].
Value unroll(const Node& node, std::int64_t direction) {
  const Recurrence& op = *node.as<Recurrence>();
  const Recurrence::Cell& cell = op.cell;
  const std::int64_t length = node.input(0).sizes()[0].pin();
  const Size batch = node.output().sizes()[1];
  const Size size = node.output().sizes()[3];
  const Value weights = transpose(reshape(slice(node.input(1), 0, direction, 1), {cell.gates * size, size}), {1, 0});

  Values operands(2 * static_cast<std::size_t>(cell.gates));
  for (std::size_t i = Recurrence::first_state_input; i < op.lengths_input(); ++i)
    operands.push_back(reshape(slice(node.input(i), 1, direction, 1), {batch, size}));
  for (std::int64_t i = 0; i < node.input(2).sizes()[1]; ++i)
    operands.push_back(reshape(slice(slice(node.input(2), 0, direction, 1), 1, i, 1), {1, size}));
  const std::span states = std::span(operands).subspan(2 * static_cast<std::size_t>(cell.gates), cell.states());
  const auto multiply = [&](Value left, int first, int last) {
    const Value sums = apply(MatMul(), {left, slice(weights, 1, first * size, (last - first) * size)});
    for (int gate = first; gate < last; ++gate)
      operands[cell.gates + gate] = slice(sums, 1, (gate - first) * size, size);
  };

  Values rows(length);
  for (std::int64_t trip = 0; trip < length; ++trip) {
    const std::int64_t time = op.backwards || direction > 0 ? length - 1 - trip : trip;
    const Value now = reshape(slice(slice(node.input(0), 0, time, 1), 2, direction, 1), {batch, cell.gates * size});
    for (int gate = 0; gate < cell.gates; ++gate) operands[gate] = slice(now, 1, gate * size, size);
    multiply(states[0], 0, cell.plain_gates());
    if (cell.reset) multiply(replay(*cell.reset, operands), cell.plain_gates(), cell.gates);
    for (int state = cell.states(); state-- > 0;) states[state] = replay(cell.updates[state], operands);
    rows[time] = states[0];
  }
  rows.insert(rows.end(), states.begin(), states.end());
  for (Value& row : rows) row = reshape(row, {1, batch, 1, size});
  return concat(rows, 0);
}

Patch unroll_beyond(const Site& site, std::int64_t most_weights) {
  const Node& node = site.root;
  const auto* op = node.as<Recurrence>();
  if (op == nullptr || op->quantises || node.inputs().size() > op->lengths_input() ||
      node.output().element() != DataType::float32)
    return {};
  const Size length = node.input(0).sizes()[0];
  const Sizes& weights = node.input(1).sizes();
  if (!length.is_constant() || length > most_steps || weights[1] * weights[2] <= most_weights) return {};
  Values directions;
  for (std::int64_t direction = 0; direction < weights[0]; ++direction) directions.push_back(unroll(node, direction));
  return site.replace_with(concat(directions, 2));
}

}  // namespace

Patch unroll_recurrence(const Site& site) { return unroll_beyond(site, most_weights_for_a_block); }

Patch unroll_recurrence_beyond_cluster(const Site& site) { return unroll_beyond(site, most_weights_for_a_cluster); }

}  // namespace inferfuse::rules
