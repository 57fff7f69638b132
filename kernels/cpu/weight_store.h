#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "graph/support/aligned_memory.h"
#include "graph/support/hash.h"
#include "graph/support/memory_budget.h"
#include "graph/tensors/layout.h"

namespace inferfuse::cpu {

/// `key`, followed by the layout's element type, shape and strides.
Digest digest_of(const Layout& layout, const Digest& key);

/// Packed constants, each held once for all the plans that use it and freed with the last. Thread-safe.
class WeightStore {
 public:
  explicit WeightStore(MemoryBudget budget = {}) : budget_(std::move(budget)) {}
  /// A store for one thread, which keeps its constants in `lender` and remembers them.
  explicit WeightStore(WeightStore* lender) : budget_(lender->budget_), lender_(lender) {}
  const MemoryBudget& budget() const { return budget_; }
  const std::vector<std::shared_ptr<std::byte>>& borrowed() const { return borrowed_; }

  /// `key` stands for the constant and its packing.
  std::shared_ptr<std::byte> find_or_make(const Digest& key, const std::function<std::shared_ptr<std::byte>()>& make);
  /// Memory for a `make` to fill, and only for that. It starts on a cache line.
  std::shared_ptr<std::byte> allocate(std::int64_t bytes);

 private:
  std::shared_ptr<std::byte> take_memory(std::int64_t bytes);

  MemoryBudget budget_;
  WeightStore* lender_ = nullptr;
  std::vector<std::shared_ptr<std::byte>> borrowed_;
  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<std::byte>> entries_;
  std::size_t size_after_sweep_ = 0;
  /// All that allocate() has given out.
  std::int64_t allocated_ = 0;
  /// The slab that is being filled, and the part of it that is taken.
  std::weak_ptr<std::byte> slab_;
  std::int64_t slab_taken_ = 0;
};

}  // namespace inferfuse::cpu
