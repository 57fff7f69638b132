// Finding the integers behind the floats of a quantised model.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace inferfuse {

constexpr bool is_8_bit(DataType type) { return type == DataType::int8 || type == DataType::uint8; }

/// Whether the node is a Conv or a MatMul of integers that gives float32.
bool is_quantised_product(const Node& node);

/// A constant as the product of two others.
struct QuantisedWeights {
  /// Whole numbers between -255 and 255, in float32.
  Constant integers;
  /// Of the same rank, and broadcast to them.
  Constant scales;
  bool fit_int8;
};

/// The factors, if dequantising gave the float32 weights. This computes the integers in order to check them.
std::optional<QuantisedWeights> as_quantised(const Constant& weights);

}  // namespace inferfuse
