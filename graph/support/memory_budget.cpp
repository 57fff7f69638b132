#include "graph/support/memory_budget.h"

#include <atomic>
#include <utility>

#include "graph/support/aligned_memory.h"
#include "graph/support/fail.h"

namespace inferfuse {

struct MemoryBudget::Account {
  std::int64_t limit;
  std::function<void()> reclaim;
  std::atomic<std::int64_t> held = 0;

  bool try_to_add(std::int64_t bytes) {
    std::int64_t before = held;
    while (bytes <= limit - before) {
      if (held.compare_exchange_weak(before, before + bytes)) return true;
    }
    return false;
  }
};

MemoryBudget::MemoryBudget(std::int64_t limit, std::function<void()> reclaim)
    : account_(new Account{limit, std::move(reclaim)}) {}

MemoryBudget::Charge MemoryBudget::charge(std::int64_t bytes) const {
  if (!account_) return {};
  if (!account_->try_to_add(bytes)) {
    // What can never fit must not cost other requests their plans.
    if (bytes <= account_->limit) account_->reclaim();
    if (!account_->try_to_add(bytes))
      failed("{} bytes on top of {} would pass the memory limit of {}", bytes, account_->held.load(), account_->limit);
  }
  return {account_.get(), [account = account_, bytes](void* /*same*/) { account->held -= bytes; }};
}

std::shared_ptr<std::byte> MemoryBudget::charged(std::int64_t bytes,
                                                 const std::function<std::shared_ptr<std::byte>()>& make) const {
  if (!account_) return make();
  const auto both = std::make_shared<std::pair<Charge, std::shared_ptr<std::byte>>>(charge(bytes), nullptr);
  both->second = make();
  return {both, both->second.get()};
}

std::shared_ptr<std::byte> MemoryBudget::allocate(std::int64_t bytes) const {
  return charged(bytes, [bytes] { return allocate_aligned(bytes); });
}

}  // namespace inferfuse
