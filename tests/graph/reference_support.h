// Evaluates single operators on tensors that a test writes out.
#pragma once

#include <gtest/gtest.h>

#include "graph/ir/operator.h"
#include "graph/tensors/element.h"

namespace inferfuse {

inline Tensor floats(Shape shape, const std::vector<double>& values) {
  return make_tensor(DataType::float32, std::move(shape), values);
}

inline std::vector<double> run(const Operator& op, const std::vector<Tensor>& inputs) {
  const TensorType type = op.result_type(types_of(inputs));
  const Tensor result = op.evaluate(inputs).at(0);
  EXPECT_EQ(type_of(result), type);
  return to_doubles(result);
}

}  // namespace inferfuse
