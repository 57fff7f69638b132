// ONNX's types of under 8 bits, and its 8-bit floats. A graph has no such types: a wider one holds their values.
#pragma once

#include <cstdint>
#include <span>

#include "graph/ir/constant.h"

namespace inferfuse::importer {

struct NarrowType {
  /// What a float type has beside its finite numbers.
  enum class Extras : std::uint8_t {
    none,
    /// Infinities and NaNs, as in IEEE 754.
    ieee,
    /// The two codes whose bits are all set, apart from the sign, are NaN.
    nan_at_top,
    /// The code of minus zero is NaN.
    nan_for_minus_zero,
  };

  /// In TensorProto.DataType.
  std::int64_t number;
  int bits;
  /// int8, uint8 or float32.
  DataType holder;
  double lowest;
  double highest;
  int mantissa_bits = 0;
  int exponent_bias = 0;
  Extras extras = Extras::none;

  /// What a code stands for.
  double decode(unsigned code) const;
};

std::span<const NarrowType> narrow_types();
/// Null if the TensorProto.DataType number is not that of a narrow type.
const NarrowType* find_narrow_type(std::int64_t number);

/// The tensor that `bytes` hold, first element in the lowest bits. It is decoded each time that it is needed.
Constant narrow_constant(const NarrowType& type, const Shape& shape, Constant bytes);
/// Null unless narrow_constant gave it.
const NarrowType* narrow_type_of(const Constant& constant);

}  // namespace inferfuse::importer
