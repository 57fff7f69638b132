#include "graph/operators/pointwise.h"

#include <algorithm>

#include "graph/ir/graph.h"
#include "graph/support/fail.h"

namespace inferfuse {

std::string Pointwise::attributes() const { return to_string(expression); }

std::vector<SizedType> Pointwise::infer(SizedTypes inputs) const {
  for (const Step& step : expression.steps()) {
    if (step.primitive != Primitive::operand) continue;
    const int number = step.arguments[0];
    if (number >= std::ssize(inputs) || inputs[number].element != step.type) {
      invalid("operand {} of {} must be {}", number, attributes(), to_string(step.type));
    }
  }
  Sizes shape;
  for (const SizedType& input : inputs) shape = broadcast_shapes(shape, input.shape);
  return {{expression.type(), shape}};
}

double Pointwise::operations(TensorTypes inputs) const {
  const auto steps =
      std::ranges::count_if(expression.steps(), [](const Step& step) { return arity(step.primitive) > 0; });
  return static_cast<double>(steps) * static_cast<double>(element_count(result_type(inputs).shape));
}

std::vector<Tensor> Pointwise::evaluate(Tensors inputs) const {
  return {interpret(expression, inputs, result_type(inputs).shape)};
}

bool is_unary(const Node& node, Primitive primitive) {
  const auto* pointwise = node.as<Pointwise>();
  return pointwise != nullptr && pointwise->expression.steps().size() == 2 &&
         pointwise->expression.steps()[1].primitive == primitive;
}

bool is_binary(const Node& node, Primitive primitive) {
  const auto* pointwise = node.as<Pointwise>();
  return pointwise != nullptr && node.inputs().size() == 2 && pointwise->expression.steps().size() == 3 &&
         pointwise->expression.steps().back().primitive == primitive;
}

}  // namespace inferfuse
