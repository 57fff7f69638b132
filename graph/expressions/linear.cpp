#include "graph/expressions/linear.h"

#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

LinearSum plus_multiple(LinearSum sum, double factor, const LinearSum& other) {
  sum.offset += factor * other.offset;
  for (const auto& [operand, own] : other.factors) sum.factors[operand] += factor * own;
  return sum;
}

/// `earlier` has the sums of the steps before it.
std::optional<LinearSum> as_linear_sum(const Step& step, const std::vector<std::optional<LinearSum>>& earlier) {
  using enum Primitive;
  if (!is_floating(step.type)) return std::nullopt;
  if (step.primitive == operand) return LinearSum{{{step.arguments[0], 1}}};
  if (step.primitive == literal) return LinearSum{{}, step.number()};
  if (arity(step.primitive) != 2) return std::nullopt;
  const std::optional<LinearSum>& a = earlier[step.arguments[0]];
  const std::optional<LinearSum>& b = earlier[step.arguments[1]];
  if (!a || !b) return std::nullopt;
  if (step.primitive == add || step.primitive == sub) return plus_multiple(*a, step.primitive == add ? 1 : -1, *b);
  if (step.primitive == mul && a->factors.empty()) return plus_multiple({}, a->offset, *b);
  if (step.primitive == mul && b->factors.empty()) return plus_multiple({}, b->offset, *a);
  if (step.primitive == div && b->factors.empty()) return plus_multiple({}, 1 / b->offset, *a);
  return std::nullopt;
}

}  // namespace

std::vector<std::optional<LinearSum>> linear_sums(const Expression& expression) {
  std::vector<std::optional<LinearSum>> sums;
  sums.reserve(expression.steps().size());
  for (const Step& step : expression.steps()) sums.push_back(as_linear_sum(step, sums));
  return sums;
}

}  // namespace inferfuse
