#include "graph/numerics/quantised.h"

#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"
#include "graph/tensors/element.h"

namespace inferfuse {

bool is_quantised_product(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->quantised;
  return node.as<MatMul>() != nullptr && node.as<MatMul>()->quantised;
}

bool has_zero_point(const Node& node) { return is_quantised_product(node) && node.inputs().size() > 2; }

bool gives_quantised(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  if (pointwise == nullptr) return false;
  const DataType type = node.output().element();
  return is_8_bit(type) || (type == DataType::float16 && pointwise->expression.contains(Primitive::round));
}

bool multiplies_float8(const Node& node) { return node.as<MatMul>() != nullptr && node.as<MatMul>()->formats; }

std::optional<QuantisedWeights> as_quantised(const Constant& weights) {
  const std::span<const Constant> ingredients = weights.ingredients();
  if (weights.type().element != DataType::float32 || ingredients.empty()) return std::nullopt;
  if (dynamic_cast<const Transpose*>(weights.recipe().get()) != nullptr) {
    std::optional<QuantisedWeights> factors = as_quantised(ingredients[0]);
    if (!factors) return std::nullopt;
    for (Constant* factor : {&factors->integers, &factors->scales})
      *factor = Constant::fold(weights.recipe(), {*factor})[0];
    return factors;
  }

  const auto* pointwise = dynamic_cast<const Pointwise*>(weights.recipe().get());
  if (pointwise == nullptr || ingredients[0].type() != weights.type()) return std::nullopt;
  const std::vector<Step>& steps = pointwise->expression.steps();
  if (steps.size() != 3 || steps[0].primitive != Primitive::operand || steps[2].primitive != Primitive::mul)
    return std::nullopt;
  const bool per_tensor = steps[1].primitive == Primitive::literal;
  if (!per_tensor && ingredients.size() != 2) return std::nullopt;

  const Constant scales =
      per_tensor ? Constant(make_tensor(DataType::float32, {}, {steps[1].number()})) : ingredients[1];
  Shape shape = scales.type().shape;
  shape.insert(shape.begin(), weights.type().shape.size() - shape.size(), 1);
  return QuantisedWeights{ingredients[0], Constant::fold(std::make_shared<Reshape>(shape), {scales})[0]};
}

}  // namespace inferfuse
