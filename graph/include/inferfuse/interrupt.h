#pragma once

#include <functional>

namespace inferfuse {

/// Lets a thread give up its long calls, for a deadline or a signal. While this object lives, the thread that made it
/// calls `poll` between the steps of planning, compiling, tuning, running on the CPU and saving an engine: before the
/// first step, and then at most every 10 ms. What `poll` throws ends that call, and models and contexts stay usable.
class Interruptible {
 public:
  explicit Interruptible(std::function<void()> poll);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  friend void checkpoint();

  std::function<void()> poll_;
  /// The one that this stands in for meanwhile.
  Interruptible* outer_;
  double next_poll_ = 0;
};

}  // namespace inferfuse
