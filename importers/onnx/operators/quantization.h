// What ONNX's quantised operators share with ONNX Runtime's.
#pragma once

#include <optional>

#include "importers/onnx/call.h"

namespace inferfuse::importer {

/// Rounds to nearest even, moves by the zero point, and saturates to its type.
Value quantize(Value steps, Value zero_point);

/// Repeats a scale or zero point of each block along `axis` of `x` for the elements in it.
Value for_each_in_block(Value parameter, Value x, std::int64_t axis, std::int64_t block);

/// A scale or zero point of a matrix, shaped to broadcast to it. A vector runs along `axis`.
Value matrix_parameter(Value parameter, Value matrix, std::int64_t axis);

/// The int32 product of two matrices less their zero points, which are the node's inputs `a_zero` and `b_zero`.
Value integer_matmul(const Call& call, Value a, std::size_t a_zero, Value b, std::size_t b_zero);

/// `sums` times the scales of both matrices, plus the node's input `bias`.
Value dequantize_product(const Call& call, Value sums, Value a_scale, Value b_scale, std::size_t bias);

/// Quantises `a` by its own range, multiplies it by the integers `b`, and scales the product back.
Value dynamic_matmul(Value a, Value b, Value b_scale, std::optional<Value> b_zero);

/// `x` in float32. Its one scale and its one zero point are the inputs `scale` and `zero_point`.
Value dequantize(const Call& call, Value x, std::size_t scale, std::size_t zero_point);

}  // namespace inferfuse::importer
