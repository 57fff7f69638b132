// Reading packed weights: graph/operators/packed.h describes their tensors, and codegen/packed.h names them in P.
#pragma once

#include "kernels/cuda/device/access.cuh"

namespace inferfuse {

/// Sixteen adjacent numbers of a row, which always lie in one block.
template <class P>
struct PackedUnit {
  static constexpr int size = 16;

  Vector<uint32, P::bits / 2> words;
  float scale;
  float zero;

  static __forceinline__ PackedUnit load(const auto& arguments, int row, int first) {
    const auto bytes = P::Codes::template load_stored<2 * P::bits>(arguments, row, first / 8 * P::bits);
    const int block = first / P::block;
    return {bit_cast<Vector<uint32, P::bits / 2>>(bytes), P::Scales::template load<1>(arguments, row, block)[0],
            P::has_zeros ? P::Zeros::template load<1>(arguments, row, block)[0] : 1 << (P::bits - 1)};
  }

  /// Number `i` before its scale.
  __forceinline__ float steps(int i) const {
    // As the low bits of 2^23, a code becomes a float without the slow conversion.
    const uint32 code = words[i * P::bits / 32] >> (i * P::bits % 32) & ((1 << P::bits) - 1);
    const float shifted = bit_cast<float>(code | 0x4b000000U);
    return P::has_zeros ? shifted - 0x1p23F - zero : shifted - (0x1p23F + (1 << (P::bits - 1)));
  }
};

}  // namespace inferfuse
