// Leaving Python for a long call, and coming back to it: for signals, for callbacks, and while the process exits.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <functional>
#include <mutex>

#include "inferfuse/interrupt.h"

namespace inferfuse::python {

/// Once, when the module is imported.
void watch_the_process();

/// Lets go of the GIL for a call into the library. The main thread runs Python's signal handlers meanwhile, and the
/// call ends with what they raise. A daemon thread that outlives the interpreter stops, and sleeps for good.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  Interruptible interruptible_;
  PyThreadState* state_;
};

/// The mutex of a context that threads share. It throws where it would wait for ever.
class Turns {
 public:
  void lock();
  void unlock();

 private:
  std::timed_mutex mutex_;
  /// The holder.
  std::atomic<unsigned long> thread_ = 0;
  /// How many forks the mutex is known to have come through unlocked.
  std::atomic<int> forks_ = 0;
};

/// Calls `body` with the GIL, from any thread that lacks it. Once the interpreter is ending, it throws instead.
void with_gil(const std::function<void()>& body);

}  // namespace inferfuse::python
