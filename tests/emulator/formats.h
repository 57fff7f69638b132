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

/// Calls `function` with the type's format.
auto with_format(Type type, const auto& function) {
  if (type.kind == 'B') return function(Bfloat16{});
  return type.bits == 16 ? function(Float16{}) : type.bits == 32 ? function(Float32{}) : function(Float64{});
}

}  // namespace inferfuse::emulator
