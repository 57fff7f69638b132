// Copies from global to shared memory that run behind the thread that starts them. On Turing they end at once.
#pragma once

#include "kernels/cuda/device/block.cuh"

namespace inferfuse {

/// Operands move in pieces of this size.
constexpr int piece_bytes = 16;

/// Starts to fill a piece with `bytes` from `from`, which is aligned to Alignment, and with zeros after them.
template <int Alignment>
__forceinline__ void start_copy(uint8* to, const void* from, int bytes) {
  const auto* source = static_cast<const uint8*>(from);
  if constexpr (is_turing && Alignment >= 4) {
    using Unit = If<Alignment == 16, uint4, If<Alignment == 8, uint2, uint32>>;
    Vector<Unit, piece_bytes / Alignment> units{};
#pragma unroll
    for (int i = 0; i < piece_bytes / Alignment; ++i) {
      if (i * Alignment < bytes) units[i] = reinterpret_cast<const Unit*>(source)[i];
    }
    auto words = bit_cast<Vector<uint32, 4>>(units);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (bytes < 4 * i + 4) words[i] &= (1U << 8 * larger(bytes - 4 * i, 0)) - 1;
    }
    *reinterpret_cast<uint4*>(to) = bit_cast<uint4>(words);
  } else if constexpr (Alignment == piece_bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(source), "r"(bytes)
                 : "memory");
  } else if constexpr (Alignment >= 4) {
#pragma unroll
    for (int at = 0; at < piece_bytes; at += Alignment) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(to + at)),
                   "l"(source + (at < bytes ? at : 0)), "r"(larger(smaller(bytes - at, Alignment), 0)), "n"(Alignment)
                   : "memory");
    }
  } else {
    // The hardware has no such copy of less than four bytes.
    using Unit = If<Alignment == 2, uint16, uint8>;
    Vector<Unit, piece_bytes / Alignment> units{};
#pragma unroll
    for (int i = 0; i < piece_bytes / Alignment; ++i) {
      if (i * Alignment < bytes) units[i] = reinterpret_cast<const Unit*>(source)[i];
    }
    *reinterpret_cast<uint4*>(to) = bit_cast<uint4>(units);
  }
}

/// Makes this thread's copies since the last commit one group.
__forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all but the latest Pending groups of this thread's copies.
template <int Pending>
__forceinline__ void wait_for_copies() {
  if constexpr (!is_turing) asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

}  // namespace inferfuse
