#include "graph/support/checkpoint.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <utility>

#include "inferfuse/interrupt.h"

namespace inferfuse {
namespace {

constexpr double poll_seconds = 0.01;

/// The threads that have a hold, and those that are in fork().
std::atomic<int> holders = 0;
std::atomic<int> forkers = 0;
std::atomic<int> forks = 0;

thread_local int own_holds = 0;
thread_local Interruptible* innermost = nullptr;

void let_go() {
  if (--holders == 0 && forkers > 0) holders.notify_all();
}

void take_hold() {
  for (;;) {
    ++holders;
    const int waiting = forkers;
    if (waiting == 0) return;
    let_go();
    forkers.wait(waiting);
  }
}

void before_fork() {
  ++forkers;
  if (own_holds > 0) let_go();
  for (int count = holders; count > 0; count = holders) holders.wait(count);
}

void in_parent() {
  --forkers;
  forkers.notify_all();
  if (own_holds > 0) take_hold();
}

void in_child() {
  forkers = 0;
  holders = own_holds > 0 ? 1 : 0;
  ++forks;
}

[[maybe_unused]] const int registered = pthread_atfork(before_fork, in_parent, in_child);

/// The CPU asks before every kernel, and this clock takes only a few nanoseconds to read.
double coarse_seconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

}  // namespace

Interruptible::Interruptible(std::function<void()> poll)
    : poll_(std::move(poll)), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

void checkpoint() {
  Interruptible* const scope = innermost;
  const bool polls = scope != nullptr && scope->poll_ && coarse_seconds() >= scope->next_poll_;
  if (!polls && forkers.load(std::memory_order_relaxed) == 0) return;
  const SafePoint safe;
  if (!polls) return;
  scope->next_poll_ = coarse_seconds() + poll_seconds;
  const Interruptible not_within_itself({});
  scope->poll_();
}

int fork_count() { return forks.load(std::memory_order_relaxed); }

ForkHold::ForkHold(bool holds) : holds_(holds) {
  if (holds_ && own_holds++ == 0) take_hold();
}

ForkHold::~ForkHold() {
  if (holds_ && --own_holds == 0) let_go();
}

SafePoint::SafePoint() : holds_(std::exchange(own_holds, 0)) {
  if (holds_ > 0) let_go();
}

SafePoint::~SafePoint() {
  if (holds_ > 0) take_hold();
  own_holds = holds_;
}

void Turn::lock() {
  // ThreadSanitizer does not know the call that waits by the steady clock.
  while (!mutex_.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds(5))) checkpoint();
}

}  // namespace inferfuse
