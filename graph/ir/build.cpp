#include "graph/ir/build.h"

#include <algorithm>

#include "graph/operators/concat.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {

Value constant(Graph& graph, Tensor tensor) { return graph.add_constant(Constant(std::move(tensor))); }

Value scalar_like(Value like, double number) {
  return constant(like.graph(), make_tensor(like.element(), {}, {number}));
}

Value reshape(Value x, Sizes shape) {
  if (x.node->as<Reshape>() != nullptr) x = x.node->input(0);
  return shape == x.sizes() ? x : apply(Reshape(std::move(shape)), {x});
}

Value transpose(Value x, Axes permutation) {
  const auto* inner = x.node->as<Transpose>();
  if (inner != nullptr && std::ranges::is_permutation(permutation, inner->permutation)) {
    permutation = select_axes(inner->permutation, permutation);
    x = x.node->input(0);
  }
  return permutation == all_axes(x.rank()) ? x : apply(Transpose(std::move(permutation)), {x});
}

Value slice(Value x, std::int64_t axis, Size start, Size size, std::int64_t step) {
  // The one value at which a free size takes all of a table is not worth a plan of its own.
  const bool may_be_whole = axis >= 0 && axis < x.rank() && (size.is_constant() || !x.sizes()[axis].is_constant());
  const bool whole = may_be_whole && step == 1 && start == 0 && size == x.sizes()[axis];
  return whole ? x : apply(Slice(axis, start, size, step), {x});
}

Value broadcast(Value x, Sizes shape) { return shape == x.sizes() ? x : apply(Broadcast(std::move(shape)), {x}); }

Value concat(const Values& parts, std::int64_t axis) {
  if (parts.empty()) invalid("there is nothing to concatenate");
  return parts.size() == 1 ? parts[0] : apply(Concat(axis), parts);
}

Value pointwise(Primitive primitive, const std::vector<Term>& arguments) {
  // The last value types the numbers: a select's first argument is its condition.
  DataType number_type = DataType::float32;
  Values values;
  for (const Term& argument : arguments) {
    if (const auto* value = std::get_if<Value>(&argument)) values.push_back(*value);
  }
  if (primitive != Primitive::select || values.size() > 1) number_type = values.at(values.size() - 1).element();

  // A constant scalar becomes a literal, unless the result owes its rank to it.
  const auto is_scalar = [](Value value) { return value.constant() != nullptr && element_count(value.sizes()) == 1; };
  Sizes shape;
  for (const Value value : values) shape = broadcast_shapes(shape, value.sizes());
  const bool scalars_fit =
      std::ranges::any_of(values, [&](Value v) { return !is_scalar(v) && v.rank() == std::ssize(shape); });

  Expression expression;
  Values operands;
  std::vector<int> steps;
  for (const Term& argument : arguments) {
    const auto* value = std::get_if<Value>(&argument);
    if (value == nullptr) {
      steps.push_back(expression.literal(std::get<double>(argument), number_type));
    } else if (scalars_fit && is_scalar(*value)) {
      steps.push_back(expression.literal(value->constant()->value()));
    } else {
      const auto number = static_cast<int>(std::ranges::find(operands, *value) - operands.begin());
      if (number == std::ssize(operands)) operands.push_back(*value);
      steps.push_back(expression.operand(number, value->element()));
    }
  }
  expression.apply(primitive, steps);
  return apply(Pointwise(std::move(expression)), std::move(operands));
}

Value cast(Value x, DataType type) {
  if (type == x.element()) return x;
  Expression expression;
  expression.cast(expression.operand(0, x.element()), type);
  return apply(Pointwise(std::move(expression)), {x});
}

}  // namespace inferfuse
