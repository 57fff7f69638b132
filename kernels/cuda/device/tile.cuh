// How the tensor cores' operands lie in shared memory, and in a warp's registers.
#pragma once

#include "kernels/cuda/device/block.cuh"

namespace inferfuse {

/// A tile as Hopper's copy engine lays it out: within each eight rows of RowBytes (32, 64 or 128), the 16-byte pieces
/// of a row are permuted so that a column of pieces spreads over all banks.
template <int Rows, int RowBytes = 128>
struct alignas(8 * RowBytes) SwizzledTile {
  uint8 bytes[Rows][RowBytes];

  __forceinline__ void* row(int index) { return bytes[index]; }
  __forceinline__ const void* row(int index) const { return bytes[index]; }

  __forceinline__ uint8* piece(int index, int number) { return bytes[0] + piece_offset(index, number); }
  __forceinline__ uint32 piece_address(int index, int number) const {
    return shared_address(this) + piece_offset(index, number);
  }

 private:
  static __forceinline__ int piece_offset(int index, int number) {
    return index * RowBytes + (number ^ (index * RowBytes / 128 % (RowBytes / 16))) * 16;
  }
};

/// A thread's share of 16 x 16 results of its warp. With g = lane / 4 and q = lane % 4, pair `i` of its elements is in
/// row g + 8 * (i % 2), at columns 2 * q + 8 * (i / 2) and the next.
template <class T>
using Patch = Vector<T, 8>;
constexpr int patch_size = 16;

/// Which of a thread's two rows an element of a Patch is in.
constexpr int row_in_patch(int element) { return element / 2 % 2; }

/// The total over the four threads that share those rows.
__forceinline__ float quad_sum(float part) {
  part += __shfl_xor_sync(whole_warp, part, 1);
  return part + __shfl_xor_sync(whole_warp, part, 2);
}

/// Where this lane points when its warp moves the patch with corner (`row`, `column`) of a tile of 16-bit elements.
__forceinline__ uint32 patch_address(const auto& tile, int row, int column) {
  return tile.piece_address(row + lane_index() % patch_size, column / 8 + lane_index() / patch_size);
}

template <class Short>
__forceinline__ Patch<Short> read_patch(uint32 address) {
  Vector<uint32, 4> pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(address)
               : "memory");
  return bit_cast<Patch<Short>>(pairs);
}

}  // namespace inferfuse
