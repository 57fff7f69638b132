#pragma once

#include <unordered_map>

#include "graph/tensors/shape.h"
#include "inferfuse/model.h"
#include "kernels/cuda/gpu.h"

namespace inferfuse::cuda {

/// Refuses a tensor that is said to be on the GPU and is not. A kernel that followed a bad pointer would end the whole
/// process's use of that GPU.
class AddressCheck {
 public:
  explicit AddressCheck(const Gpu& gpu) : gpu_(gpu) {}

  /// Spares that memory the question to the driver, which adds up for a decoder's many carried tensors.
  void trust(const DeviceMemory& memory);

  template <class Data>
  void operator()(const TensorView<Data>& view) const {
    if (view.location == Location::device && element_count(view.shape) > 0) check(view.data);
  }

  template <class Data>
  void operator()(const std::vector<TensorView<Data>>& views) const {
    for (const TensorView<Data>& view : views) (*this)(view);
  }

 private:
  void check(const void* address) const;

  const Gpu& gpu_;
  std::unordered_map<const void*, std::weak_ptr<std::byte>> trusted_;
};

}  // namespace inferfuse::cuda
