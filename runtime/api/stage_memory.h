#pragma once

#include "importers/onnx/placed_tensor.h"
#include "runtime/api/model_state.h"

namespace inferfuse {

/// Where a context's tensors lie between stages: on its device, so that only what the host must read goes there.
class StageMemory {
 public:
  explicit StageMemory(Executor& executor) : executor_(executor) {}

  /// Room for a stage's results. An answer goes to the host.
  PlacedTensors make_results(const PlannedStage& stage);
  Tensor fetch(const PlacedTensor& tensor) const;
  std::vector<Tensor> fetch(const PlacedTensors& tensors) const;

 private:
  struct Block {
    std::int64_t bytes;
    std::shared_ptr<std::byte> memory;
  };

  std::shared_ptr<std::byte> take_block(std::int64_t bytes);

  Executor& executor_;
  /// From the smallest on. They are kept, since allocating waits for the whole device. One is free if no tensor shares
  /// it.
  std::vector<Block> blocks_;
};

/// These do not own a caller's memory.
PlacedTensors placed(const InputViews& views);
/// `Views` is InputViews or OutputViews.
template <class Views>
Views views_of(const PlacedTensors& tensors) {
  Views views;
  views.reserve(tensors.size());
  for (const PlacedTensor& tensor : tensors) {
    if (const auto* on_device = tensor.on_device()) {
      views.push_back({tensor.type(), tensor.shape(), on_device->memory.get(), Location::device});
    } else {
      views.push_back({tensor.type(), tensor.shape(), Tensor(*tensor.on_host()).bytes().data()});
    }
  }
  return views;
}

}  // namespace inferfuse
