// Epilogues and nothing else. With the identity as its formula, it is the copy between layouts and types.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"

namespace inferfuse {

/// The work of the blocks from FirstBlock on. A thread makes Count results.
template <class E, auto FirstBlock, auto Rows, auto VectorsPerRow, int Count>
struct Piece {
  template <int Threads>
  static __forceinline__ void run(const auto& arguments, uint32 block) {
    const uint32 index = (block - FirstBlock) * Threads + threadIdx.x;
    const int row = index / VectorsPerRow;
    if ((known_equal<FirstBlock, 0> || int(block) >= FirstBlock) && row < Rows)
      E::finish(arguments, row, index % VectorsPerRow * Count, Vector<float, Count>{});
  }
};

template <class P>
struct PointwiseKernel {
  static __forceinline__ void run(const auto& arguments) {
    const uint32 block = arguments.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    [&]<class... Pieces>(List<Pieces...>) {
      (Pieces::template run<P::threads>(arguments, block), ...);
    }(typename P::Pieces());
  }
};

}  // namespace inferfuse
