// The 8-bit floats that tensor cores multiply. A graph holds their codes as uint8.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/expressions/float_grid.h"

namespace inferfuse {

/// By the bits of the exponent and of the mantissa. These are ONNX's float8e4m3fn and float8e5m2.
enum class Float8 : std::uint8_t { e4m3, e5m2 };

std::string_view to_string(Float8 format);
FloatGrid grid_of(Float8 format);
/// The primitive that encodes.
Primitive code_primitive(Float8 format);
/// The format that the primitive encodes, if it does.
std::optional<Float8> format_encoded_by(Primitive primitive);

/// The code of the nearest finite number, with ties to even, or else of NaN.
std::uint8_t encode(double x, Float8 format);
double decode(std::uint8_t code, Float8 format);

}  // namespace inferfuse
