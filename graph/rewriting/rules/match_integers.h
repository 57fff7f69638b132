// Finds the 8-bit integers behind the wider types in which ONNX's integer operators are imported.
#pragma once

#include "graph/rewriting/rules/integer_product.h"
#include "graph/rewriting/rules/match.h"

namespace inferfuse::rules {

/// `value` as `x + number` or `x - number`, whichever `primitive` says. The number is 0 if it is no such thing.
WithNumber split_offset(Value value, Primitive primitive);

/// Whether the type holds every difference of two 8-bit integers.
bool is_wide(DataType type);

/// Whether the 8-bit `type` holds the number.
bool holds(DataType type, double number);

/// The 8-bit integers that `value` is a conversion of.
std::optional<Value> match_widened(Value value);

/// Real numbers that are `(integers - zero) * scale`.
struct Quantised {
  Value integers;
  double zero;
  double scale;

  Centred centred() const { return Centred::with_number(integers, zero); }
  Value floats() const;
};

std::optional<Quantised> match_dequantised(const Site& site, Value value);
/// Also matches whole numbers in float16, as share_in_float16 leaves them.
std::optional<Quantised> match_scaled_whole_numbers(const Site& site, Value value);

/// Matches the 8 bits of `rounded + zero`, and gives those two.
std::optional<WithNumber> match_saturation(Value value);

/// The operands of `round(floats / scale) + zero`, saturated to 8 bits.
struct Quantising {
  Value floats;
  double zero;
  double scale;

  /// The same quantisation of other floats.
  Value applied_to(Value x, DataType type) const;
};

std::optional<Quantising> match_quantising(Value integers);

/// Whether each result is an element of the first input, so that the node may as well work on quantised numbers.
bool picks(const Node& node);

/// The int32 result of a Conv or a MatMul whose operands are 8-bit integers less their zero points.
struct IntegerSums {
  const Node* product;
  Centred x;
  Centred weights;
};

std::optional<IntegerSums> match_integer_sums(const Site& site, Value sums);

/// Whether the graph has a convolution whose sums are int32.
bool has_integer_convolution(const Graph& graph);

/// `float32(sums + bias)`, where the bias is a value, a number or nothing.
struct ConvertedSums {
  IntegerSums sums;
  std::optional<Value> bias;
  double number;

  Value add_bias_to(Value floats) const;
  /// As a list, if it varies only with the filter.
  std::optional<Value> bias_of_filters() const;
};

/// Matches the root.
std::optional<ConvertedSums> match_converted_sums(const Site& site);

}  // namespace inferfuse::rules
