// A calibration that has seen a mask of -inf gives it an infinite scale.

#include <gtest/gtest.h>

#include <cmath>

#include "graph/tensors/element.h"
#include "tests/runtime/models/test_model.h"

namespace inferfuse {
namespace {

TEST(InfiniteScale, MakesNaNsThatLaterQuantisersTakeToTheirLowestInteger) {
  using enum DataType;
  TestModel model;
  const auto rounded = [&](const std::string& x, double scale, double zero) {
    const std::string step = model.number(scale);
    const std::string zero_point = model.number(zero, int8);
    return model.node("DequantizeLinear", {model.node("QuantizeLinear", {x, step, zero_point}), step, zero_point});
  };
  const Tensor mask = make_tensor(float32, {2}, {0, -INFINITY});
  const std::string masked = rounded(model.feed(mask), INFINITY, 0);
  model.output(rounded(masked, 0.25, -128));
  model.output(rounded(masked, 0.25, 8));
  model.expect_right_everywhere(0);
  const std::vector<Tensor> outputs = run_model(model.save(), std::vector{mask}, {.device = Device::cpu});
  EXPECT_EQ(to_doubles(outputs[0]), (std::vector<double>{0, 0}));
  EXPECT_EQ(to_doubles(outputs[1]), (std::vector<double>{-34, -34}));
}

}  // namespace
}  // namespace inferfuse
