// Writes a product of 8-bit integers with zero points in terms of quantised products, which have none.
#pragma once

#include <optional>

#include "graph/rewriting/rewrite.h"

namespace inferfuse::rules {

/// Whole numbers as `integers - zero`.
struct Centred {
  /// In 8 bits.
  Value integers;
  /// In float32. It broadcasts to the integers, and is absent if it is 0.
  std::optional<Value> zero;

  static Centred with_number(Value integers, double zero);
  Value as(DataType type) const;
};

/// A constant that stands for input `side` of `product` as int8 and a zero point, if its numbers are whole and span at
/// most 255 within each sum.
std::optional<Centred> centre_constant(Value numbers, const Node& product, int side);

/// What `product`, a Conv or a MatMul, gives for these operands, if the back end has kernels for that. As int32 the
/// sums are exact. As float32 they are exact while the sums of the stored integers stay below 2^24.
std::optional<Value> multiply_centred(const Site& site, const Node& product, const Centred& x, const Centred& weights,
                                      DataType type);

/// Numbers that belong to the filters of `product`'s weights, shaped to broadcast to its result.
Value per_filter(Value numbers, const Node& product);

}  // namespace inferfuse::rules
