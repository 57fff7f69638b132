#include "kernels/cpu/weight_store.h"

#include <sys/mman.h>
#include <unistd.h>

#include "graph/tensors/shape.h"

namespace inferfuse::cpu {

Digest digest_of(const Layout& layout, const Digest& key) {
  return key.then(std::as_bytes(std::span(&layout.element, 1)))
      .then(std::as_bytes(std::span(layout.shape)))
      .then(std::as_bytes(std::span(layout.strides)));
}

std::shared_ptr<std::byte> WeightStore::find_or_make(const Digest& key,
                                                     const std::function<std::shared_ptr<std::byte>()>& make) {
  if (lender_ != nullptr) return borrowed_.emplace_back(lender_->find_or_make(key, make));
  const std::scoped_lock lock(mutex_);
  if (entries_.size() > 2 * size_after_sweep_) {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep_ = entries_.size();
  }
  std::weak_ptr<std::byte>& entry = entries_[key];
  std::shared_ptr<std::byte> bytes = entry.lock();
  if (!bytes) entry = bytes = make();
  return bytes;
}

std::shared_ptr<std::byte> WeightStore::allocate(std::int64_t bytes) {
  return budget_.charged(bytes, [&] { return (lender_ != nullptr ? lender_ : this)->take_memory(bytes); });
}

// A large model's weights come from memory in every run, and faster from huge pages. Most are too small to fill those
// alone, so they share slabs.
std::shared_ptr<std::byte> WeightStore::take_memory(std::int64_t bytes) {
  constexpr std::int64_t small_weight = 64 << 10;
  constexpr std::int64_t small_model = 4 << 20;
  constexpr std::int64_t slab_bytes = 64 << 20;
  allocated_ += bytes;
  if (bytes < small_weight || bytes > slab_bytes / 4 || allocated_ <= small_model) return allocate_aligned(bytes);

  const std::int64_t size = round_up(bytes, std::int64_t{sysconf(_SC_PAGESIZE)});
  std::shared_ptr<std::byte> slab = slab_.lock();
  if (!slab || slab_taken_ + size > slab_bytes) {
    slab_ = slab = allocate_aligned(slab_bytes);
    slab_taken_ = 0;
  }
  std::byte* const piece = slab.get() + slab_taken_;
  slab_taken_ += size;
  // A piece gives its pages back at once, however long its neighbours live.
  return {piece, [slab, size](std::byte* pages) mutable {
            madvise(pages, size, MADV_DONTNEED);
            slab.reset();
          }};
}

}  // namespace inferfuse::cpu
