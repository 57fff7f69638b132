#pragma once

#include <cstdint>
#include <vector>

#include "tests/support/onnx_builder.h"

namespace inferfuse {

struct RandomOnnx {
  OnnxBuilder model;
  /// In the model's order.
  std::vector<Tensor> inputs;
};

/// A small network that is rich in shared values, broadcasts, views, odd channel counts and intermediate outputs, and
/// in the patterns that rewrite rules look for. Its outputs are continuous in its inputs and have magnitudes near 1.
RandomOnnx make_random_onnx(std::uint32_t seed);

}  // namespace inferfuse
