// A GPU's plan for a recurrent layer, played on the host, against the CPU's kernel.
#include <gmock/gmock.h>

#include <cmath>

#include "graph/tensors/shape.h"
#include "inferfuse/analysis.h"
#include "runtime/analysis/difference.h"
#include "tests/support/onnx_builder.h"

namespace inferfuse {
namespace {

Tensor wave(const Shape& shape, float height) {
  Tensor tensor(DataType::float32, shape);
  for (float phase = 0; float& x : tensor.elements<float>()) x = height * std::sin(++phase);
  return tensor;
}

/// Returns the number of launches for `length` steps.
std::size_t check_layer(const std::string& type, std::int64_t gates, std::int64_t size, std::int64_t length,
                        const std::string& direction, const std::string& target = "sm_80") {
  const std::int64_t directions = direction == "bidirectional" ? 2 : 1;
  const NamedTensors inputs{{"x", wave({length, 2, 3}, 1)}};
  OnnxBuilder onnx;
  onnx.node_with_outputs(
      type,
      {onnx.input("x", type_of(inputs.at("x"))), onnx.initializer(wave({directions, gates * size, 3}, 1)),
       onnx.initializer(wave({directions, gates * size, size}, 0.01F)),
       onnx.initializer(wave({directions, 2 * gates * size}, 0.5F))},
      {"y", "last"}, {{"hidden_size", size}, {"direction", direction}});
  onnx.output("y");
  onnx.output("last");
  const TemporaryModel file = onnx.save();
  const Model planned(file.path(), {.fallback = false, .target = target});
  const NamedTensors expected = Context(Model(file.path(), {.device = Device::cpu})).run(inputs);
  for (const auto& [name, actual] : Context(planned).run(inputs))
    EXPECT_LT(difference(actual, expected.at(name)).relative, 1e-5) << type << ' ' << name;
  return inspect(planned, inputs).plan.kernels.size();
}

TEST(RecurrentModels, TakeAFewLaunchesAtAnyLength) {
  const std::size_t launches = check_layer("LSTM", 4, 8, 3, "bidirectional");
  EXPECT_LE(launches, 5);
  EXPECT_EQ(check_layer("LSTM", 4, 8, 40, "bidirectional"), launches);
}

TEST(RecurrentModels, AreUnrolledIfOneBlockWouldReadTooManyWeights) {
  EXPECT_GT(check_layer("LSTM", 4, 320, 2, "bidirectional"), 5);
  EXPECT_GT(check_layer("GRU", 3, 368, 3, "reverse"), 5);
}

TEST(RecurrentModels, StayOneKernelWhereAClusterSharesTheWeights) {
  EXPECT_LE(check_layer("LSTM", 4, 512, 3, "bidirectional", "sm_90"), 5);
}

}  // namespace
}  // namespace inferfuse
