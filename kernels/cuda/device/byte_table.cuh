// A part of a formula that turns one byte into another, as a table in shared memory. Each block works the table out as
// it starts, which is while the kernel before still runs.
#pragma once

#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/epilogue.cuh"

namespace inferfuse {

/// The formula Entry takes a Key to a Value. The table begins with the lowest key, at byte Start of the block's dynamic
/// shared memory. If that is 0, the kernel has none to spare, and computes an entry at each use.
template <class Entry, class Key, class Value, int Start>
class ByteTable {
 public:
  /// All of the block's threads call this, before anything else.
  template <int Threads>
  static __forceinline__ void fill() {
    if constexpr (Start > 0) {
#pragma unroll 1
      for (int first = 2 * threadIdx.x; first < 256; first += 2 * Threads) {
        const Vector<Key, 2> keys{key_at(first), key_at(first + 1)};
        *reinterpret_cast<Vector<Value, 2>*>(entries() + first) = compute(keys);
      }
      __syncthreads();
    }
  }

  /// The position is rounded and saturated, so any float is safe. NaN gives the first entry.
  static __forceinline__ PairedByte<Value> at(float position) {
    uint32 index;
    asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(index) : "f"(position));
    if constexpr (Start > 0) {
      return {splat<1>(entries()[index]), 0};
    } else {
      return {compute(splat<1>(key_at(index))), 0};
    }
  }

 private:
  static constexpr Key key_at(int position) { return Key(position + lowest<Key>); }
  static __forceinline__ Value* entries() { return &dynamic_shared<Value>() + Start; }

  template <int N>
  static __forceinline__ Vector<Value, N> compute(const Vector<Key, N>& keys) {
    return Epilogue<Entry, OnChip<Value>>::apply(keys);
  }
};

}  // namespace inferfuse
