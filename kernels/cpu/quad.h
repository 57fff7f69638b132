// Four floats, which every processor works on at once. They serve the kernels that gain little from wider vectors, and
// so are not compiled for each instruction set.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace inferfuse::cpu {

constexpr std::int64_t quad_lanes = 4;

using Quad [[gnu::vector_size(quad_lanes * sizeof(float))]] = float;
/// A comparison sets all the bits of a lane, or none.
using IntegerQuad [[gnu::vector_size(quad_lanes * sizeof(float))]] = std::int32_t;

inline Quad load_quad(const float* from) {
  Quad x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

inline void store_quad(float* to, Quad x) { std::memcpy(to, &x, sizeof x); }

inline IntegerQuad is_nan(Quad x) { return x != x; }  // NOLINT(misc-redundant-expression)

inline bool is_any(IntegerQuad flags) {
  const auto halves = __builtin_bit_cast(std::array<std::uint64_t, 2>, flags);
  return (halves[0] | halves[1]) != 0;
}

}  // namespace inferfuse::cpu
