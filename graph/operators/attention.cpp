#include "graph/operators/attention.h"

#include <algorithm>
#include <array>
#include <limits>

#include "graph/ir/build.h"
#include "graph/ir/iota.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/softmax.h"
#include "graph/support/fail.h"

namespace inferfuse {
namespace {

// The bias is one input and the range is two, so their number tells which are there.
bool has_bias(std::size_t inputs) { return inputs == 4 || inputs == 6; }
bool has_range(std::size_t inputs) { return inputs >= 5; }

void check_broadcast(const SizedType& operand, const SizedType& whole, std::string_view role) {
  if (operand.element != whole.element || operand.shape.size() != whole.shape.size() ||
      broadcast_shapes(operand.shape, whole.shape) != whole.shape)
    invalid("{} is {}, which does not broadcast to {}", role, to_string(operand), to_string(whole));
}

Attention::Operands operands_in(const Values& inputs) {
  Attention::Operands operands{inputs[0], inputs[1], inputs[2]};
  if (has_bias(inputs.size())) operands.bias = inputs[3];
  if (has_range(inputs.size())) operands.range = {inputs[inputs.size() - 2], inputs.back()};
  return operands;
}

}  // namespace

Values Attention::Operands::list() const {
  Values inputs{queries, keys, values};
  if (bias) inputs.push_back(*bias);
  if (range) inputs.insert(inputs.end(), {range->first, range->last});
  return inputs;
}

Attention::Operands Attention::Operands::of(const Node& node) { return operands_in(node.inputs()); }

Value Attention::scores(const Operands& operands) const {
  Axes order = all_axes(operands.keys.rank());
  std::iter_swap(order.end() - 1, order.end() - 2);
  // The queries are scaled, not the product, which could overflow float16.
  Value x =
      apply(MatMul(), {scale == 1 ? operands.queries : operands.queries * scale, transpose(operands.keys, order)});
  if (cap != 0) x = tanh(x / cap) * cap;
  if (operands.bias) x = add_mask(x, *operands.bias);
  if (!operands.range) return x;
  const Value key = count_up(x.graph(), x.sizes().back());
  const Value is_seen =
      pointwise(Primitive::bit_and, {less_equal(operands.range->first, key), less_equal(key, operands.range->last)});
  return add_mask(x, where(is_seen, scalar_like(x, 0), -std::numeric_limits<double>::infinity()));
}

std::string Attention::attributes() const {
  return fmt::format("scale={} cap={}{}", scale, cap, guarded ? " guarded" : "");
}

std::vector<SizedType> Attention::infer(SizedTypes inputs) const {
  if (inputs.size() < 3 || inputs.size() > 6) invalid("attention takes 3 to 6 inputs, not {}", inputs.size());
  const DataType element = inputs[0].element;
  const Sizes& queries = inputs[0].shape;
  const Sizes& keys = inputs[1].shape;
  const Sizes& values = inputs[2].shape;
  if (!is_floating(element) || inputs[1].element != element || inputs[2].element != element || queries.size() != 4 ||
      keys.size() != 4 || values.size() != 4 || keys[0] != queries[0] || keys[3] != queries[3] || keys[1] == 0 ||
      queries[1] % keys[1] != 0 || !std::equal(keys.begin(), keys.end() - 1, values.begin())) {
    invalid("queries of {} cannot attend to keys of {} with values of {}", to_string(inputs[0]), to_string(inputs[1]),
            to_string(inputs[2]));
  }
  if (has_bias(inputs.size()))
    check_broadcast(inputs[3], {element, {queries[0], queries[1], queries[2], keys[2]}}, "the bias");
  for (const SizedType& end : inputs.last(has_range(inputs.size()) ? 2 : 0))
    check_broadcast(end, {DataType::int64, {queries[0], 1, queries[2], 1}}, "an end of the range");
  return {{element, {queries[0], queries[1], queries[2], values[3]}}};
}

double Attention::operations(TensorTypes inputs) const {
  const auto queries = static_cast<double>(element_count(std::span(inputs[0].shape).first(3)));
  // The two products, and a softmax.
  return queries * static_cast<double>(inputs[1].shape[2] * (2 * inputs[1].shape[3] + 2 * inputs[2].shape[3] + 5));
}

std::vector<Tensor> Attention::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  Graph steps;
  Values wide;
  for (const Tensor& input : inputs) {
    const Value value = steps.add_input(type_of(input));
    wide.push_back(is_floating(input.type()) ? cast(value, DataType::float64) : value);
  }
  Operands operands = operands_in(wide);
  operands.keys = repeat_heads(operands.keys, type.shape[1]);
  const Value weights = apply(Softmax({3}, false, guarded), {scores(operands)});
  steps.set_outputs({cast(apply(MatMul(), {weights, repeat_heads(operands.values, type.shape[1])}), type.element)});
  return inferfuse::evaluate(steps, inputs);
}

Value add_mask(Value scores, Value mask) {
  Expression formula;
  const int score = formula.operand(0, scores.element());
  const int bias = formula.operand(1, mask.element());
  const int sum = formula.apply(Primitive::add, std::array{score, bias});
  const int hides =
      formula.apply(Primitive::less_equal, std::array{bias, formula.literal(Attention::hiding_bias, mask.element())});
  formula.apply(Primitive::select, std::array{hides, bias, sum});
  return apply(Pointwise(formula), {scores, mask});
}

int step_before_hiding(const Expression& expression) {
  const std::vector<Step>& steps = expression.steps();
  const int last = static_cast<int>(steps.size()) - 1;
  if (steps[last].primitive != Primitive::select) return last;
  const auto [hides, bias, sum] = steps[last].arguments;
  const Step& limit = steps[steps[hides].arguments[1]];
  const bool matches = steps[hides].primitive == Primitive::less_equal && steps[hides].arguments[0] == bias &&
                       limit.primitive == Primitive::literal && limit.number() <= Attention::hiding_bias &&
                       steps[sum].primitive == Primitive::add &&
                       (steps[sum].arguments[0] == bias || steps[sum].arguments[1] == bias);
  return matches ? sum : last;
}

Value repeat_heads(Value shared, Size heads) {
  const Sizes& shape = shared.sizes();
  if (shape[1] == 0 || heads % shape[1] != 0) invalid("{} heads cannot share {}", heads, shape[1]);
  const Value single = reshape(shared, {shape[0], shape[1], 1, shape[2], shape[3]});
  return reshape(broadcast(single, {shape[0], shape[1], heads / shape[1], shape[2], shape[3]}),
                 {shape[0], heads, shape[2], shape[3]});
}

}  // namespace inferfuse
