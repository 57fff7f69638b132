// Reading packed weights: graph/operators/packed.h describes their tensors, and codegen/packed.h names them in P.
#pragma once

#include "kernels/cuda/device/access.cuh"

namespace inferfuse {

/// Adjacent numbers of a row that lie in one block, as sixteen always do.
template <class P, int Size = 16>
struct PackedUnit {
  static constexpr int size = Size;
  static constexpr int bytes = Size * P::bits / 8;

  Vector<uint32, bytes / 4> words;
  float scale;
  float zero;

  static __forceinline__ PackedUnit load(const auto& arguments, int row, int first) {
    const auto codes = P::Codes::template load_stored<bytes>(arguments, row, first / 8 * P::bits);
    const int block = first / P::block;
    return {bit_cast<Vector<uint32, bytes / 4>>(codes), P::Scales::template load<1>(arguments, row, block)[0],
            P::has_zeros ? P::Zeros::template load<1>(arguments, row, block)[0] : 1 << (P::bits - 1)};
  }

  static __forceinline__ void prefetch(const auto& arguments, int row, int first) {
    prefetch_line(P::Codes::address(arguments, row, first / 8 * P::bits));
    prefetch_line(P::Scales::address(arguments, row, first / P::block));
  }

  /// Number `i` before its scale.
  __forceinline__ float steps(int i) const {
    // Under the exponent at which its lowest bit is 1, a code becomes a float with neither a shift nor a conversion.
    const int place = i * P::bits % 16;
    const uint32 half = words[i * P::bits / 32] >> (i * P::bits & 16);
    const uint32 power = (127 + 23 - place) << 23;
    uint32 bits;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(bits) : "r"(half), "r"(((1 << P::bits) - 1) << place), "r"(power));
    const float offset = 1 << (23 - place);
    return P::has_zeros ? bit_cast<float>(bits) - offset - zero
                        : bit_cast<float>(bits) - (offset + (1 << (P::bits - 1)));
  }
};

}  // namespace inferfuse
