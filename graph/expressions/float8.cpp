#include "graph/expressions/float8.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace inferfuse {
namespace {

struct Float8Fields {
  int mantissa_bits;
  /// That of the smallest normal number.
  int least_exponent;
  int highest_code;
};

constexpr int float8_sign = 0x80;
constexpr int float8_nan = 0x7f;

Float8Fields fields_of(Float8 format) {
  return format == Float8::e4m3 ? Float8Fields{3, -6, 0x7e} : Float8Fields{2, -14, 0x7b};
}

}  // namespace

std::string_view to_string(Float8 format) { return format == Float8::e4m3 ? "e4m3" : "e5m2"; }

FloatGrid grid_of(Float8 format) {
  const auto [mantissa_bits, least_exponent, highest_code] = fields_of(format);
  return {mantissa_bits, least_exponent, decode(highest_code, format)};
}

Primitive code_primitive(Float8 format) { return format == Float8::e4m3 ? Primitive::e4m3_code : Primitive::e5m2_code; }

std::optional<Float8> format_encoded_by(Primitive primitive) {
  if (primitive == Primitive::e4m3_code) return Float8::e4m3;
  return primitive == Primitive::e5m2_code ? std::optional(Float8::e5m2) : std::nullopt;
}

std::uint8_t encode(double x, Float8 format) {
  if (std::isnan(x)) return float8_nan;
  const auto [mantissa_bits, least_exponent, highest_code] = fields_of(format);
  const double magnitude = std::min(std::abs(x), 0x1p20);
  const int exponent = std::max(std::ilogb(magnitude), least_exponent);
  // The leading one, and a mantissa that rounds up to the next power of two, carry into the exponent.
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent)));
  const int code = std::min(((exponent - least_exponent) << mantissa_bits) + steps, highest_code);
  return static_cast<std::uint8_t>(std::signbit(x) ? code + float8_sign : code);
}

double decode(std::uint8_t code, Float8 format) {
  const auto [mantissa_bits, least_exponent, highest_code] = fields_of(format);
  const int rest = code % float8_sign;
  const int above_least = std::max((rest >> mantissa_bits) - 1, 0);
  double magnitude = std::ldexp(rest - (above_least << mantissa_bits), least_exponent + above_least - mantissa_bits);
  if (rest > highest_code) {
    const bool is_infinite = format == Float8::e5m2 && rest == highest_code + 1;
    magnitude = is_infinite ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  }
  return code >= float8_sign ? -magnitude : magnitude;
}

}  // namespace inferfuse
