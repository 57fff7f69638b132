// Moving a warp's patches between registers and shared or global memory.
#pragma once

#include "kernels/cuda/device/global_patch.cuh"
#include "kernels/cuda/device/hopper/wgmma.cuh"

namespace inferfuse {

template <class Short>
__forceinline__ void write_patch(uint32 address, const Patch<Short>& patch) {
  const auto pairs = bit_cast<Vector<uint32, 4>>(patch);
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(pairs[0]),
               "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

/// The patch of a tile of 16 rows, from `column` on.
template <class T, class Tile>
struct SharedPatch {
  Tile& tile;
  int column;

  __forceinline__ Patch<T> load() const {
    if constexpr (sizeof(T) == 2)
      return read_patch<T>(patch_address(tile, 0, column));
    else
      return bit_cast<Patch<T>>(Vector<Pair, 4>{pair(0), pair(1), pair(2), pair(3)});
  }

  __forceinline__ void store(const Patch<T>& patch) const {
    if constexpr (sizeof(T) == 2) {
      write_patch(patch_address(tile, 0, column), patch);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) pair(i) = bit_cast<Vector<Pair, 4>>(patch)[i];
    }
  }

 private:
  using Pair = uint2;

  __forceinline__ Pair& pair(int index) const {
    const int byte = (column + index / 2 * 8 + lane_index() % 4 * 2) * sizeof(T);
    return *reinterpret_cast<Pair*>(tile.piece(lane_index() / 4 + index % 2 * 8, byte / 16) + byte % 16);
  }
};

/// A patch of bytes is one piece wide, and rows that lie eight apart are swizzled alike. So one address serves all its
/// pairs. Left to itself, the compiler would keep four, in registers that the sums need.
template <class T, class Tile>
  requires(sizeof(T) == 1)
struct SharedPatch<T, Tile> {
  Tile& tile;
  int column;

  __forceinline__ Patch<T> load() const {
    return bit_cast<Patch<T>>(Vector<uint16, 4>{read<0>(), read<1>(), read<2>(), read<3>()});
  }

  __forceinline__ void store(const Patch<T>& patch) const {
    const auto pairs = bit_cast<Vector<uint16, 4>>(patch);
    write<0>(pairs[0]), write<1>(pairs[1]), write<2>(pairs[2]), write<3>(pairs[3]);
  }

 private:
  static constexpr int offset(int pair) { return pair / 2 * 8 + pair % 2 * sizeof(Tile) / 2; }

  __forceinline__ uint32 address() const {
    return tile.piece_address(lane_index() / 4, column / 16) + lane_index() % 4 * 2;
  }

  template <int Pair>
  __forceinline__ uint16 read() const {
    uint16 bytes;
    asm volatile("ld.shared.u16 %0, [%1+%2];" : "=h"(bytes) : "r"(address()), "n"(offset(Pair)) : "memory");
    return bytes;
  }

  template <int Pair>
  __forceinline__ void write(uint16 bytes) const {
    asm volatile("st.shared.u16 [%0+%1], %2;" ::"r"(address()), "n"(offset(Pair)), "h"(bytes) : "memory");
  }
};

/// Count columns of an operand that is the same in every row, such as a bias. The lanes of a warp hold them between
/// them, so that they can be fetched long before they are needed at the cost of few registers.
template <class A, int Count, int Columns>
class ColumnValues {
 public:
  __forceinline__ void fetch(const auto& arguments, int first_column) {
#pragma unroll
    for (int i = 0; i < ceil_div(Count, warp_size); ++i) {
      const int column = smaller(first_column + i * warp_size + lane_index(), Columns - 1);
      held_[i] = A::template load_stored<1>(arguments, 0, column)[0];
    }
  }

  __forceinline__ Patch<float> patch(int index) const {
    const float held = convert<float>(held_[index / 2]);
    Patch<float> values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int source = index % 2 * patch_size + lane_index() % 4 * 2 + i / 2 * 8 + i % 2;
      values[i / 2 * 4 + i % 2] = values[i / 2 * 4 + i % 2 + 2] = __shfl_sync(whole_warp, held, source);
    }
    return values;
  }

 private:
  typename A::Stored held_[ceil_div(Count, warp_size)];
};

}  // namespace inferfuse
