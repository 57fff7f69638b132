#include "runtime/backends/cpu/resizable.h"

namespace inferfuse::cpu {

ProgramPtr Resizable::at(const SizeValues& sizes, WeightStore& weights) const {
  {
    const std::scoped_lock lock(mutex_);
    if (const ProgramPtr* known = schedules_.find(sizes)) return *known;
  }
  WeightStore borrower(&weights);
  ProgramPtr schedule = make_schedule(graph_->with_sizes(std::cref(sizes)), target_, borrower);
  const std::scoped_lock lock(mutex_);
  packed_.insert(borrower.borrowed().begin(), borrower.borrowed().end());
  return schedules_.find_or_make(sizes, [&] { return std::move(schedule); });
}

}  // namespace inferfuse::cpu
