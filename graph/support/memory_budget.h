#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace inferfuse {

/// Keeps count of the host memory that a model holds, and refuses what would pass a limit. Copies share the count.
/// It is thread-safe.
class MemoryBudget {
 public:
  /// Bytes count for as long as it or a copy exists.
  using Charge = std::shared_ptr<void>;

  /// It has no limit, and counts nothing.
  MemoryBudget() = default;
  /// Before it refuses a charge, it calls `reclaim` to let go of what can be made again.
  MemoryBudget(std::int64_t limit, std::function<void()> reclaim);

  bool is_limited() const { return account_ != nullptr; }
  Charge charge(std::int64_t bytes) const;
  /// What `make` gives, charged before it is called.
  std::shared_ptr<std::byte> charged(std::int64_t bytes, const std::function<std::shared_ptr<std::byte>()>& make) const;
  /// allocate_aligned(), charged.
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) const;

 private:
  struct Account;
  std::shared_ptr<Account> account_;
};

}  // namespace inferfuse
