#pragma once

#include "graph/ir/graph.h"
#include "graph/operators/conv.h"
#include "graph/operators/conv_transpose.h"
#include "graph/operators/matmul.h"

namespace inferfuse {

/// Whether the node is a convolution, a transposed one or a matrix multiplication.
inline bool is_product(const Node& node) {
  return node.as<Conv>() != nullptr || node.as<ConvTranspose>() != nullptr || node.as<MatMul>() != nullptr;
}

}  // namespace inferfuse
