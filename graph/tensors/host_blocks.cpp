#include "graph/tensors/host_blocks.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "graph/support/aligned_memory.h"

namespace inferfuse {
namespace {

/// The allocator itself reuses smaller ones.
constexpr std::int64_t least_bytes = 1 << 20;
constexpr std::size_t max_spares = 8;
constexpr std::int64_t max_spare_bytes = std::int64_t{1} << 30;

/// The next result may be a little larger, and pages cost nothing until they are touched.
std::int64_t room_for(std::int64_t bytes) { return bytes + bytes / 4; }

}  // namespace

struct HostBlocks::Spares {
  /// Nobody waits for it: in a forked child, the thread that held it may not exist.
  std::mutex mutex;
  /// The latest first.
  std::list<Tensor> blocks;

  /// A list of one block, or of none. Passing on its node allocates nothing.
  std::list<Tensor> take(std::int64_t bytes) {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) return {};
    const auto fits = [&](const Tensor& block) { return block.size() >= bytes && block.size() <= 2 * room_for(bytes); };
    std::list<Tensor> taken;
    if (const auto found = std::ranges::find_if(blocks, fits); found != blocks.end())
      taken.splice(taken.end(), blocks, found);
    return taken;
  }

  void give_back(std::list<Tensor>& block) {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) return;
    blocks.splice(blocks.begin(), block);
    std::size_t count = 0;
    std::int64_t bytes = 0;
    blocks.remove_if(
        [&](const Tensor& spare) { return ++count > max_spares || (bytes += spare.size()) > max_spare_bytes; });
  }
};

HostBlocks::HostBlocks(bool spare_memory) : spares_(spare_memory ? nullptr : std::make_shared<Spares>()) {}

Tensor HostBlocks::make_tensor(const TensorType& type) {
  const std::int64_t bytes = byte_count(type);
  if (bytes < least_bytes || !spares_) return {type.element, type.shape, allocate_aligned(bytes)};
  std::list<Tensor> block = spares_->take(bytes);
  const std::int64_t room = room_for(bytes);
  if (block.empty()) block.emplace_back(DataType::uint8, Shape{room}, allocate_aligned(room));
  std::byte* elements = block.front().bytes().data();
  auto release = [block = std::move(block), spares = std::weak_ptr(spares_)](std::byte* /*elements*/) mutable {
    if (const std::shared_ptr<Spares> owner = spares.lock()) owner->give_back(block);
  };
  return {type.element, type.shape, {elements, std::move(release)}};
}

}  // namespace inferfuse
