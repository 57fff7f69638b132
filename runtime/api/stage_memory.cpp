#include "runtime/api/stage_memory.h"

#include <algorithm>
#include <ranges>

namespace inferfuse {

PlacedTensors StageMemory::make_results(const PlannedStage& stage) {
  const std::vector<TensorType> types = stage.results();
  const bool asks = stage.plan->next && !stage.plan->next->loop;
  PlacedTensors results;
  results.reserve(types.size());
  for (const TensorType& type : types) {
    if (executor_.location() == Location::host || byte_count(type) == 0 || (asks && &type == &types.back())) {
      results.emplace_back(Tensor(type.element, type.shape));
    } else {
      results.emplace_back(PlacedTensor::OnDevice{type, take_block(byte_count(type))});
    }
  }
  return results;
}

Tensor StageMemory::fetch(const PlacedTensor& tensor) const {
  if (const Tensor* on_host = tensor.on_host()) return *on_host;
  return executor_.fetch({tensor.type(), tensor.shape(), tensor.on_device()->memory.get(), Location::device}, {});
}

std::vector<Tensor> StageMemory::fetch(const PlacedTensors& tensors) const {
  std::vector<Tensor> fetched;
  fetched.reserve(tensors.size());
  for (const PlacedTensor& tensor : tensors) fetched.push_back(fetch(tensor));
  return fetched;
}

std::shared_ptr<std::byte> StageMemory::take_block(std::int64_t bytes) {
  const auto is_free = [](const Block& block) { return block.memory.use_count() == 1; };
  const auto large_enough = std::ranges::lower_bound(blocks_, bytes, {}, &Block::bytes);
  if (const auto found = std::find_if(large_enough, blocks_.end(), is_free); found != blocks_.end())
    return found->memory;
  // A free block gives way, so there are never more of them than have been in use at once.
  if (const auto outgrown = std::ranges::find_if(blocks_ | std::views::reverse, is_free); outgrown != blocks_.rend())
    blocks_.erase(std::next(outgrown).base());
  // The next count may be a little larger.
  const std::int64_t room = round_up(bytes + bytes / 4, arena_alignment);
  Block block{room, executor_.allocate(room)};
  return blocks_.insert(std::ranges::lower_bound(blocks_, room, {}, &Block::bytes), std::move(block))->memory;
}

PlacedTensors placed(const InputViews& views) {
  PlacedTensors tensors;
  tensors.reserve(views.size());
  for (const TensorView<const void>& view : views) {
    if (element_count(view.shape) == 0) {
      tensors.emplace_back(Tensor(view.type, view.shape));
    } else if (view.location == Location::host) {
      tensors.emplace_back(borrow(view));
    } else {
      auto* address = static_cast<std::byte*>(const_cast<void*>(view.data));
      tensors.emplace_back(PlacedTensor::OnDevice{{view.type, view.shape}, {std::shared_ptr<void>(), address}});
    }
  }
  return tensors;
}

}  // namespace inferfuse
