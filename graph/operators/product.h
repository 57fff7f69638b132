#pragma once

#include "graph/ir/graph.h"
#include "graph/operators/conv.h"
#include "graph/operators/conv_transpose.h"
#include "graph/operators/deform_conv.h"
#include "graph/operators/matmul.h"

namespace inferfuse {

/// Whether the node is a convolution of any kind, or a matrix multiplication. It multiplies its first two inputs.
inline bool is_product(const Node& node) {
  return node.as<Conv>() != nullptr || node.as<ConvTranspose>() != nullptr || node.as<DeformConv>() != nullptr ||
         node.as<MatMul>() != nullptr;
}

}  // namespace inferfuse
