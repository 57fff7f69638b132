#include "runtime/plans/plan_cache.h"

#include <algorithm>

#include "graph/support/fail.h"

namespace inferfuse {

namespace {

enum class Reach : std::uint8_t { shape, pinned, bucket };

Reach reach_of(const Plan& plan) {
  if (plan.tuned == Tuned::for_shape) return Reach::shape;
  return plan.hides_sizes || !plan.trace->pins().empty() ? Reach::pinned : Reach::bucket;
}

}  // namespace

std::ptrdiff_t PlanCache::room_for(const Plan& plan) { return reach_of(plan) == Reach::pinned ? 64 : 256; }

std::optional<Match> PlanCache::find(const StageRequest& request, Tuned at_least) {
  const std::scoped_lock lock(mutex_);
  for (const Tuned tuned : {Tuned::for_shape, Tuned::for_bucket, Tuned::not_at_all}) {
    for (auto place = plans_.begin(); place != plans_.end() && tuned >= at_least; ++place) {
      const Plan& plan = **place;
      if (plan.tuned != tuned || plan.kind != request.kind) continue;
      if (tuned == Tuned::for_shape && plan.identity != request.key) continue;
      std::optional<SizeValues> sizes = plan.trace->evaluate(request.arguments);
      if (!sizes) continue;
      plans_.splice(plans_.begin(), plans_, place);
      return Match{plans_.front(), std::move(*sizes)};
    }
  }
  return std::nullopt;
}

Match PlanCache::find_or_make(const StageRequest& request, Tuned at_least, const std::function<PlanPtr()>& make) {
  std::unique_lock lock(mutex_);
  std::erase_if(making_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Turn>& entry = making_[{request.key, at_least, fork_count()}];
  std::shared_ptr<Turn> turn = entry.lock();
  if (!turn) entry = turn = std::make_shared<Turn>();
  lock.unlock();

  const std::scoped_lock own_turn(*turn);
  if (std::optional<Match> found = find(request, at_least)) return std::move(*found);
  const PlanPtr plan = make();
  std::optional<SizeValues> sizes = plan->trace->evaluate(request.arguments);
  if (!sizes) failed("a plan's guards refuse the request that it was made for");

  // Freeing an evicted plan's memory waits for the GPU, so it must not happen under the lock.
  PlanPtr evicted;
  lock.lock();
  plans_.push_front(plan);
  const auto is_alike = [&](const PlanPtr& other) { return reach_of(*other) == reach_of(*plan); };
  if (std::ranges::count_if(plans_, is_alike) > room_for(*plan)) {
    evicted = *std::ranges::find_if(plans_.rbegin(), plans_.rend(), is_alike);
    plans_.remove(evicted);
  }
  lock.unlock();
  return {plan, std::move(*sizes)};
}

void PlanCache::forget(const PlanPtr& plan) {
  const std::scoped_lock lock(mutex_);
  plans_.remove(plan);
}

void PlanCache::forget_buckets() {
  const std::scoped_lock lock(mutex_);
  plans_.remove_if([](const PlanPtr& plan) { return reach_of(*plan) != Reach::shape; });
}

std::vector<PlanPtr> PlanCache::plans_for_shapes() {
  const std::scoped_lock lock(mutex_);
  std::vector<PlanPtr> tuned;
  std::ranges::copy_if(plans_, std::back_inserter(tuned),
                       [](const PlanPtr& plan) { return plan->tuned == Tuned::for_shape; });
  return tuned;
}

}  // namespace inferfuse
