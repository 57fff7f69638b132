#include "runtime/plans/plan_cache.h"

namespace inferfuse {

std::optional<Plan> PlanCache::find(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Slot>* slot = slots_.find(key);
  return slot != nullptr && (*slot)->is_filled ? std::optional((*slot)->plan) : std::nullopt;
}

Plan PlanCache::find_or_make(const Digest& key, const std::function<Plan()>& make) {
  std::unique_lock lock(mutex_);
  // Freeing an evicted plan's memory waits for the GPU, so it must not happen under the lock.
  std::vector<std::shared_ptr<Slot>> before = slots_.items();
  const std::shared_ptr<Slot> slot = slots_.find_or_make(key, [] { return std::make_shared<Slot>(); });
  lock.unlock();
  before.clear();

  const std::scoped_lock slot_lock(slot->mutex);
  if (!slot->is_filled) {
    slot->plan = make();
    slot->is_filled = true;
  }
  return slot->plan;
}

std::vector<Plan> PlanCache::plans() {
  const std::scoped_lock lock(mutex_);
  std::vector<Plan> list;
  for (const std::shared_ptr<Slot>& slot : slots_.items()) {
    if (slot->is_filled) list.push_back(slot->plan);
  }
  return list;
}

}  // namespace inferfuse
