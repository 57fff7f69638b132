#pragma once

#include <array>
#include <cstdint>

namespace inferfuse::emulator {

/// What the stand-in driver keeps in a CUtensorMap. Axes count from the innermost.
struct TensorMap {
  static constexpr int rank = 4;

  std::uint64_t address = 0;
  /// The runtime clears a bit here, to work around a fault of real drivers.
  std::uint64_t unused = 0;
  /// In bytes, so the first is the size of an element.
  std::array<std::uint64_t, rank> strides{};
  std::array<std::uint32_t, rank> sizes{};
  /// For im2col, the channels and the pixels.
  std::array<std::uint32_t, rank> box{};
  std::array<int, rank> steps{};
  std::array<int, 2> lower_corner{};
  std::array<int, 2> upper_corner{};
  /// The length of the rows that are swizzled; 16 for none.
  std::uint32_t swizzle_bytes = 16;
  std::uint32_t rounds_to_tf32 = 0;
};

/// Where a swizzle puts a byte of shared memory.
inline std::uint64_t swizzled(std::uint64_t address, std::uint64_t swizzle_bytes) {
  return address ^ (address >> 3 & (swizzle_bytes - 16));
}

}  // namespace inferfuse::emulator
