#pragma once

#include "kernels/cuda/device/access.cuh"

namespace inferfuse {

/// The start of the kernel's workspace, for a specialisation that `define_workspace` has written.
template <class T, class P>
__forceinline__ T* workspace_of(const auto& arguments) {
  return reinterpret_cast<T*>(const_cast<uint8*>(P::Workspace::start(arguments)));
}

}  // namespace inferfuse
