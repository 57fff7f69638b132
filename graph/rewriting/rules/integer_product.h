// Writes a product of 8-bit integers with zero points in terms of quantised products. Only a padded one keeps a zero
// point.
#pragma once

#include <optional>

#include "graph/rewriting/rewrite.h"

namespace inferfuse::rules {

/// float32 holds every integer up to this.
constexpr std::int64_t exact_in_float32 = 1 << 24;

/// Whole numbers as `integers - zero`.
struct Centred {
  /// In 8 bits, or without a zero point in float16.
  Value integers;
  /// In float32. It broadcasts to the integers, and is absent if it is 0.
  std::optional<Value> zero;

  static Centred with_number(Value integers, double zero);
  Value as(DataType type) const;
  /// The zero point, if it is one constant for all.
  std::optional<double> zero_as_number() const;
};

/// A constant that stands for input `side` of `product` as int8 and a zero point, if its numbers are whole and span at
/// most 255 within each sum.
std::optional<Centred> centre_constant(Value numbers, const Node& product, int side);

/// What `product`, a Conv or a MatMul, gives for these operands, if the back end has kernels for that. As int32 the
/// sums are exact. As float32 they are exact while the sums of the stored integers stay below 2^24.
std::optional<Value> multiply_centred(const Site& site, const Node& product, const Centred& x, const Centred& weights,
                                      DataType type);

/// Whether multiply_centred takes whole numbers in float16, for a left operand of `type` with this constant zero point.
bool needs_float16(const Site& site, const Node& product, DataType type, double zero);

/// Whether the product is too short to be worth the launch that 8 bits would add: one that sums the activations for the
/// weights' zero point, or one that pads with a zero point that is no constant. The weights must be constants.
bool saves_launch_in_float16(const Node& product, const Centred& x, const Centred& weights);

/// The axes of input `side` of `product` along which a zero point must not vary. Of the weights, those that are summed.
Axes summed_axes(const Node& product, int side);

/// The columns of a MatMul's left operand, or the input channels in each group of a Conv.
std::int64_t depth_of(const Node& product);

/// The operands of a part of `product`'s sums: `size` of its depth from `start` on.
Values slice_depth(const Node& product, Value x, Value weights, std::int64_t start, std::int64_t size);

/// Numbers that belong to the filters of `product`'s weights, shaped to broadcast to its result.
Value per_filter(Value numbers, const Node& product);

}  // namespace inferfuse::rules
