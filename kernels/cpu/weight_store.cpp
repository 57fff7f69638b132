#include "kernels/cpu/weight_store.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

namespace inferfuse::cpu {

std::shared_ptr<std::byte> allocate_aligned(std::int64_t bytes) {
  constexpr std::int64_t cache_line = 64;
  constexpr std::int64_t huge_page = 2 << 20;
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes < huge_page ? cache_line : huge_page, bytes + 1) != 0) throw std::bad_alloc();
  // Kernels walk through more pages than the TLB holds. The advice leaves out the last part, so that it wastes nothing.
  if (bytes >= huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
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

}  // namespace inferfuse::cpu
