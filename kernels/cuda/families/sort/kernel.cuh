// The first `count` keys of each row, in order. A block takes a row, and sorts only what a selection leaves of it.
#pragma once

#include "kernels/cuda/device/selection.cuh"
#include "kernels/cuda/device/workspace.cuh"

namespace inferfuse {

template <class P>
struct SortKernel {
  using Key = KeyOf<Wide<typename P::Keys::Stored>>;
  using Entry = Ranked<Key>;

  static __forceinline__ Key key_at(const auto& arguments, int index, int letter = 0) {
    const Key key = ordered_key(P::Keys::template load<1>(arguments, blockIdx.x, index * P::letters + letter)[0]);
    return P::descending ? ~key : key;
  }

  static __forceinline__ void run(const auto& arguments) {
    __shared__ Entry on_chip[P::room_on_chip];
    Entry* const list =
        P::room <= P::room_on_chip ? on_chip : workspace_of<Entry, P>(arguments) + int64{blockIdx.x} * P::room;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();

    const auto row = [&](const auto& visit) {
      for (int index = threadIdx.x; index < P::length; index += P::threads)
        visit(Entry{key_at(arguments, index), Key(index)});
    };
    const int listed = Selection<Key, P::threads>::list_first(row, P::length, P::count, P::room, list);
    sort_in_block<P::threads>(list, listed, [&](Entry a, Entry b) {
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
