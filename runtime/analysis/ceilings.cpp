#include "runtime/analysis/ceilings.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "graph/ir/build.h"
#include "graph/operators/matmul.h"

namespace inferfuse {
namespace {

/// A GPU draws less power on zeros, and so runs faster than it would on a model's values.
Tensor noise(DataType element, const Shape& shape) {
  Tensor tensor(DataType::float32, shape);
  std::minstd_rand random;
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (float& value : tensor.elements<float>()) value = uniform(random);
  return tensor.cast(element);
}

/// The best of a few times of the slowest launch that `compute` becomes. Any others only change layouts.
double seconds_for(Backend& backend, const Tensor& input, const std::function<Value(Value)>& compute) {
  auto graph = std::make_unique<Graph>();
  graph->set_outputs({compute(graph->add_input(type_of(input)))});
  const Tensors inputs(&input, 1);
  const ProgramPtr program = backend.compile(std::move(graph), inputs, {});
  const std::unique_ptr<Executor> executor = backend.make_executor();
  double best = INFINITY;
  for (int round = 0; round < 3; ++round)
    best = std::min(best, std::ranges::max(executor->time_launches(program, inputs)));
  return best / 1000;
}

}  // namespace

Ceilings measure_ceilings(Backend& backend, Device device, DataType element) {
  // Large enough to fill the device and to overflow its caches.
  const std::int64_t side = device == Device::cpu ? 768 : 4096;
  const std::int64_t copied = std::int64_t{1} << (device == Device::cpu ? 24 : 26);

  const Tensor matrix = noise(element, {side, side});
  const double product =
      seconds_for(backend, matrix, [&](Value x) { return apply(MatMul(), {x, constant(x.graph(), matrix)}); });
  const double copy = seconds_for(backend, noise(DataType::float32, {copied}), [](Value x) { return -x; });
  return {2 * std::pow(side, 3) / product, 2.0 * sizeof(float) * static_cast<double>(copied) / copy};
}

}  // namespace inferfuse
