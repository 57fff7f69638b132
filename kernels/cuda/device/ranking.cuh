// Putting numbers in order, as integers.
#pragma once

#include "kernels/cuda/device/convert.cuh"

namespace inferfuse {

template <class T>
using KeyOf = If<sizeof(T) == 8, uint64, uint32>;

/// An integer that is ordered as the number is, with both zeros equal and NaN above everything.
template <class T>
__forceinline__ KeyOf<T> ordered_key(T number) {
  using Key = KeyOf<T>;
  constexpr Key sign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (is_float<T>) {
    const Key bits = number == 0 ? 0 : bit_cast<Key>(number);
    return number != number ? ~Key{0} : (bits & sign) != 0 ? ~bits : bits | sign;
  } else {
    return is_signed<T> ? Key(number) ^ sign : Key(number);
  }
}

/// No two are equal, so any sort of them gives the same order.
template <class Key>
struct alignas(2 * sizeof(Key)) Ranked {
  Key key;
  Key index;

  __forceinline__ bool operator<(const Ranked& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

/// A bitonic sort by a whole block. All its exchanges go the same way, so the list needs no padding.
template <int Threads, class Entry>
__forceinline__ void sort_in_block(Entry* list, uint32 count, const auto& is_before) {
  __syncthreads();
  for (uint32 half = 1; half < count; half *= 2) {
    for (uint32 distance = half; distance > 0; distance /= 2) {
      for (uint32 pair = threadIdx.x;; pair += Threads) {
        const uint32 low = 2 * pair - (pair & (distance - 1));
        if (low >= count) break;
        const uint32 high = distance == half ? low ^ (2 * half - 1) : low + distance;
        if (high >= count) continue;
        const Entry a = list[low];
        const Entry b = list[high];
        if (!is_before(b, a)) continue;
        list[low] = b;
        list[high] = a;
      }
      __syncthreads();
    }
  }
}

}  // namespace inferfuse
