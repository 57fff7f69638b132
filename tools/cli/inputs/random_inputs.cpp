#include "tools/cli/inputs/random_inputs.h"

#include <algorithm>
#include <random>

#include "tools/cli/log.h"
#include "tools/cli/reject.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

Shape choose_shape(const TensorInfo& input) {
  if (!input.shape) reject("input '{0}' declares no shape; give one with --shape {0}=SIZES", input.name);
  Shape shape;
  for (const Dimension& dimension : *input.shape) shape.push_back(dimension.size.value_or(1));
  if (std::ranges::any_of(*input.shape, [](const Dimension& dimension) { return !dimension.size; })) {
    note("input '{}' is {}; using {} (--shape sets another)", input.name, describe(input), to_string(shape));
  }
  return shape;
}

Tensor random_tensor(DataType type, const Shape& shape, std::mt19937_64& generator) {
  Tensor values(DataType::float32, shape);
  std::normal_distribution<float> normal;
  const bool floating = is_floating(type);
  for (float& value : values.elements<float>())
    value = floating ? normal(generator) : static_cast<float>(generator() % 2);
  return values.cast(type);
}

}  // namespace

NamedTensors random_inputs(std::span<const TensorInfo> inputs, std::uint64_t seed) {
  if (!inputs.empty()) note("no --input given; using random inputs with seed {}", seed);
  std::mt19937_64 generator(seed);
  NamedTensors tensors;
  for (const TensorInfo& input : inputs)
    tensors[input.name] = random_tensor(input.type, choose_shape(input), generator);
  return tensors;
}

}  // namespace inferfuse::cli
