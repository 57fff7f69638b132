// The first `count` keys of each row, in order. A block takes a row. A radix selection first narrows the row down,
// byte by byte, to as few keys as its list has room for, and only those are sorted.
#pragma once

#include "kernels/cuda/device/ranking.cuh"
#include "kernels/cuda/device/team.cuh"
#include "kernels/cuda/device/workspace.cuh"

namespace inferfuse {

template <class P>
struct SortKernel {
  using Key = KeyOf<Wide<typename P::Keys::Stored>>;
  using Entry = Ranked<Key>;
  static constexpr int digits = 256;

  /// The entries whose bits under `mask` are those of `prefix`. The last one that is wanted is among them.
  struct Bucket {
    Entry prefix{};
    Entry mask{};
    /// How many entries come before them, and how many they are.
    int before = 0;
    int size = P::length;

    __forceinline__ Entry masked(Entry entry) const { return {entry.key & mask.key, entry.index & mask.index}; }
    __forceinline__ bool is_before(Entry entry) const { return prefix < masked(entry); }
    __forceinline__ bool has(Entry entry) const { return !is_before(entry) && !(masked(entry) < prefix); }
  };

  static __forceinline__ Key key_at(const auto& arguments, int index, int letter = 0) {
    const Key key = ordered_key(P::Keys::template load<1>(arguments, blockIdx.x, index * P::letters + letter)[0]);
    return P::descending ? ~key : key;
  }

  /// Splits the bucket by one byte of the key, or of the index, and keeps the part that matters.
  static __forceinline__ void narrow_down(const auto& arguments, Bucket& bucket, bool of_key, int shift) {
    __shared__ int histogram[digits];
    for (int digit = threadIdx.x; digit < digits; digit += P::threads) histogram[digit] = 0;
    __syncthreads();
    for (int index = threadIdx.x; index < P::length; index += P::threads) {
      const Entry entry{key_at(arguments, index), Key(index)};
      if (bucket.has(entry)) atomicAdd(&histogram[((of_key ? entry.key : entry.index) >> shift) % digits], 1);
    }
    __syncthreads();

    // Each warp finds the digit for itself: first the lane whose digits reach `count`, and then which of those does.
    constexpr int share = digits / warp_size;
    int own = 0;
#pragma unroll
    for (int i = 0; i < share; ++i) own += histogram[threadIdx.x % warp_size * share + i];
    const int before = bucket.before + scan_team<warp_size>(own, 0, [](int a, int b) { return a + b; }).before;
    const int lane = __ffs(__ballot_sync(whole_warp, before + own >= P::count)) - 1;
    bucket.before = from_lane(before, lane);
    int digit = lane * share;
    while (bucket.before + histogram[digit] < P::count) bucket.before += histogram[digit++];
    bucket.size = histogram[digit];
    const auto extend = [&](Entry& entry, int byte) {
      entry = {entry.key | Key(of_key ? byte : 0) << shift, entry.index | Key(of_key ? 0 : byte) << shift};
    };
    extend(bucket.prefix, digit);
    extend(bucket.mask, digits - 1);
    __syncthreads();
  }

  static __forceinline__ void run(const auto& arguments) {
    __shared__ Entry on_chip[P::room_on_chip];
    __shared__ int listed;
    Entry* const list =
        P::room <= P::room_on_chip ? on_chip : workspace_of<Entry, P>(arguments) + int64{blockIdx.x} * P::room;
    if (threadIdx.x == 0) listed = 0;
    __syncthreads();
    let_next_kernel_start();
    wait_for_earlier_kernels();

    // The bytes of the index come after those of the key, and tell equal keys apart.
    Bucket bucket;
    for (int byte = sizeof(Key) + 3; bucket.before + bucket.size > P::room; --byte)
      narrow_down(arguments, bucket, byte >= 4, 8 * (byte >= 4 ? byte - 4 : byte));
    for (int index = threadIdx.x; index < P::length; index += P::threads) {
      const Entry entry{key_at(arguments, index), Key(index)};
      if (!bucket.is_before(entry)) list[atomicAdd(&listed, 1)] = entry;
    }

    sort_in_block<P::threads>(list, bucket.before + bucket.size, [&](Entry a, Entry b) {
      for (int letter = 1; letter < P::letters && a.key == b.key; ++letter) {
        a.key = key_at(arguments, int(a.index), letter);
        b.key = key_at(arguments, int(b.index), letter);
      }
      return a < b;
    });
    for (int i = threadIdx.x; i < P::count; i += P::threads)
      P::Output::store(arguments, blockIdx.x, i, splat<1>(int64(list[i].index)));
  }
};

}  // namespace inferfuse
