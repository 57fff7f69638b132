// Finding the integers behind the floats of a quantised model.
#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace inferfuse {

constexpr bool is_8_bit(DataType type) { return type == DataType::int8 || type == DataType::uint8; }
/// The least number of such a type.
constexpr int lowest_of(DataType type) { return type == DataType::int8 ? -128 : 0; }

/// Whether the node is a Conv or a MatMul of integers, or of the codes of 8-bit floats, that gives float32.
bool is_quantised_product(const Node& node);
/// Whether it is one that takes its left operand's zero point as an input.
bool has_zero_point(const Node& node);
/// Whether it is pointwise work that gives 8 bits, or that rounds and gives float16, in which some products take those.
bool gives_quantised(const Node& node);
bool multiplies_float8(const Node& node);

/// A constant as the product of two others.
struct QuantisedWeights {
  /// In float32.
  Constant integers;
  /// Of the same rank, and broadcast to them.
  Constant scales;
};

/// The factors, if dequantising may have given the float32 weights. Whether the first is whole is not checked.
std::optional<QuantisedWeights> as_quantised(const Constant& weights);

}  // namespace inferfuse
