// The blocks of a cluster each have some of a layer's units, and each product needs the state of all.
#pragma once

#include "kernels/cuda/device/hopper/barrier.cuh"

namespace inferfuse {

/// It lies in shared memory. Two buffers are enough: a block sends only after its last product, and so no other can be
/// more than one exchange ahead.
template <class T, int Blocks, int Rows, int Units>
class StateExchange {
 public:
  /// All the cluster's threads call it.
  __forceinline__ void initialise() {
    if (threadIdx.x < 2) arrivals_[threadIdx.x].initialise(1);
    sync_cluster();
  }

  /// Sends the block's own [Rows, Units] to all, and returns [Rows, Blocks * Units]. `number` counts the exchanges.
  template <int Threads>
  __forceinline__ const T* gather(const T* own, int rank, int number) {
    Barrier& arrival = arrivals_[number & 1];
    auto& buffer = buffers_[number & 1];
    if (threadIdx.x == 0) arrival.arrive_expecting(sizeof buffer);
#pragma unroll
    for (int first = 0; first < Blocks * Rows * pieces; first += Threads) {
      const int index = first + threadIdx.x, piece = index % (Rows * pieces);
      if (index >= Blocks * Rows * pieces) break;
      send(reinterpret_cast<const Piece*>(own)[piece], index / (Rows * pieces),
           buffer[piece / pieces][rank][piece % pieces], arrival);
    }
    arrival.wait(number >> 1);
    return reinterpret_cast<const T*>(buffer);
  }

 private:
  using Piece = Vector<float, 4>;
  static constexpr int pieces = Units * sizeof(T) / sizeof(Piece);

  Piece buffers_[2][Rows][Blocks][pieces];
  Barrier arrivals_[2];
};

}  // namespace inferfuse
