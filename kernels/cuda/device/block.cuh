// A block's shared memory and its warps.
#pragma once

#include "kernels/cuda/device/core.cuh"

namespace inferfuse {

__forceinline__ uint32 shared_address(const void* pointer) { return uint32(__cvta_generic_to_shared(pointer)); }

/// The block's dynamic shared memory as a T. Swizzled tiles need the alignment.
template <class T>
__forceinline__ T& dynamic_shared() {
  extern __shared__ __align__(1024) uint8 bytes[];
  return *reinterpret_cast<T*>(bytes);
}

/// The warp's number, in a form that the compiler knows to be the same in all its lanes.
__forceinline__ int warp_index() { return __shfl_sync(whole_warp, threadIdx.x / warp_size, 0); }
__forceinline__ int lane_index() { return threadIdx.x % warp_size; }

}  // namespace inferfuse
