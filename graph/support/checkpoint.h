// Where work may be interrupted, and where the process may fork.
//
// A forked child has only the forking thread, so whatever another thread had locked or half changed would stay so for
// ever. Work therefore runs under a ForkHold, and fork() waits until each such thread has finished or has reached a
// safe point: a checkpoint, or a call of the user's code. At a safe point a thread on the CPU holds no lock but a Turn.
#pragma once

#include <mutex>

namespace inferfuse {

/// A safe point between two steps of long work. It throws if the thread's Interruptible does.
void checkpoint();

/// How many forks lie between the program's start and this process.
int fork_count();

/// Makes a fork by another thread wait, if `holds`. They nest.
class ForkHold {
 public:
  explicit ForkHold(bool holds = true);
  ForkHold(const ForkHold&) = delete;
  ForkHold& operator=(const ForkHold&) = delete;
  ~ForkHold();

 private:
  bool holds_;
};

/// Lifts the thread's holds for a scope. The user's code runs in one, since it may wait for the thread that forks.
class SafePoint {
 public:
  SafePoint();
  SafePoint(const SafePoint&) = delete;
  SafePoint& operator=(const SafePoint&) = delete;
  ~SafePoint();

 private:
  int holds_;
};

/// A mutex for long work. Waiting for it is a checkpoint. It is recursive, because a poll may call the library again.
class Turn {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }

 private:
  std::recursive_timed_mutex mutex_;
};

}  // namespace inferfuse
