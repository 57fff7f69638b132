// Putting numbers in order, as integers.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace inferfuse::cpu {

/// An integer that is ordered as the number is, with both zeros equal and NaN above everything.
template <class T>
std::uint64_t ordered_key(T number) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(number) + 0.0);
    return std::isnan(number) ? ~std::uint64_t{0} : (bits & sign) != 0 ? ~bits : bits | sign;
  } else {
    return std::is_signed_v<T> ? static_cast<std::uint64_t>(number) ^ sign : static_cast<std::uint64_t>(number);
  }
}

/// No two are equal, so any sort of them is stable.
struct Ranked {
  std::uint64_t key;
  std::int64_t index;

  bool operator<(const Ranked& other) const { return key < other.key || (key == other.key && index < other.index); }
};

/// Their size in floats, for a Scratch.
constexpr std::int64_t ranked_floats = sizeof(Ranked) / sizeof(float);

}  // namespace inferfuse::cpu
