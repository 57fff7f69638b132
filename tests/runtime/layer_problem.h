// Layers with data, and what they must give.
#pragma once

#include <string>

#include "graph/layout.h"
#include "inferfuse/kernels.h"

namespace inferfuse {

struct LayerProblem {
  LayerDescriptor layer;
  /// Each as the elements that its strides reach: an axis that repeats has size 1.
  Tensor input;
  Tensor weights;
  Tensor bias;
  Tensor residual;
  std::vector<float> scales;
  bool constant_weights = true;
  bool constant_bias = true;
  /// Whether every step is exact in float32, so that every kernel must give the same numbers.
  bool is_exact = true;

  LayerConstants constants() const;
  /// The elements of an operand that comes with each call.
  const Tensor& operand(const void* LayerPointers::* pointer) const;
  /// By plain loops in float64, which share no code with the library.
  Tensor expected() const;
  /// Enough to write the problem down again.
  std::string description() const;
};

/// Where the tensor's elements lie in a buffer that starts at its pointer. An axis that repeats gets size 1.
Layout stored_layout(const TensorDescriptor& tensor);
/// `layer.output` with its shape.
TensorDescriptor whole_output(const LayerDescriptor& layer);

}  // namespace inferfuse
