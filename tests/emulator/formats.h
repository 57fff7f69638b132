// The floating types, between a register's bits and a number.
#pragma once

#include <bit>
#include <cmath>

#include "tests/emulator/program.h"

namespace inferfuse::emulator {

template <class Stored, class Bits, class Computed = Stored>
struct Format {
  using Number = Computed;
  static Number read(Word x) { return std::bit_cast<Stored>(static_cast<Bits>(x)); }
  static Word write(auto x) { return std::bit_cast<Bits>(static_cast<Stored>(x)); }
};

using Float16 = Format<_Float16, std::uint16_t, float>;
using Float32 = Format<float, std::uint32_t>;
using Float64 = Format<double, Word>;

struct Bfloat16 {
  using Number = float;
  static float read(Word x) { return Float32::read(x << 16); }
  static Word write(auto x) {
    const Word bits = Float32::write(x);
    return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

/// By search, so that it shares no arithmetic with the product's own conversion.
struct Float8Format {
  Type type;

  float read(Word code) const {
    if (type.kind == '5') return Float16::read(code << 8);
    return (code & 0x7f) == 0x7f ? NAN : 256 * Float16::read((code & 0x80) << 8 | (code & 0x7f) << 7);
  }

  /// It saturates.
  Word write(float x) const {
    if (std::isnan(x)) return 0x7f;
    Word code = 0;
    for (; std::isfinite(read(code + 1)); ++code) {
      const float middle = (read(code) + read(code + 1)) / 2;
      if (std::abs(x) < middle || (std::abs(x) == middle && code % 2 == 0)) break;
    }
    return std::signbit(x) ? code | 0x80 : code;
  }
};

/// Calls `function` with the type's format.
auto with_format(Type type, const auto& function) {
  if (type.kind == 'B') return function(Bfloat16{});
  return type.bits == 16 ? function(Float16{}) : type.bits == 32 ? function(Float32{}) : function(Float64{});
}

}  // namespace inferfuse::emulator
