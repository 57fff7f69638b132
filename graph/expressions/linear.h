// The parts of an expression that are linear in its operands.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "graph/expressions/expression.h"

namespace inferfuse {

/// `offset + sum(factor * operand)`, by the numbers of the expression's operands.
struct LinearSum {
  std::map<int, double> factors;
  double offset = 0;
};

/// Each step as such a sum, if it is one of floats.
std::vector<std::optional<LinearSum>> linear_sums(const Expression& expression);

}  // namespace inferfuse
