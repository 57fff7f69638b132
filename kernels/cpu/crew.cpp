#include "kernels/cpu/crew.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <thread>

namespace inferfuse::cpu {
namespace {

/// Polls, since the next kernel is usually microseconds away and waking a thread takes tens. Returns false if
/// `is_ready()` is still false after a millisecond.
template <class Predicate>
bool spin_until(const Predicate& is_ready) {
  const auto spin = [&] {
    for (int i = 0; i < 256; ++i) {
      if (is_ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    return false;
  };
  if (spin()) return true;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  while (std::chrono::steady_clock::now() < deadline) {
    std::this_thread::yield();
    if (spin()) return true;
  }
  return false;
}

}  // namespace

/// A thread and its mailbox. The thread is detached and shares the ownership, so nothing waits for it: after a fork it
/// does not exist.
class alignas(64) Helper {
 public:
  /// Null if the system refuses another thread.
  static std::shared_ptr<Helper> start() {
    auto helper = std::make_shared<Helper>();
    try {
      std::thread([helper] { helper->serve(); }).detach();
    } catch (const std::system_error&) {
      return nullptr;
    }
    return helper;
  }

  void invite(Crew& crew, int member) {
    crew_ = &crew;
    member_ = member;
    announce(State::invited);
  }

  /// Withdraws the invitation, or waits for the work that it led to.
  void collect() {
    const auto is_idle = [&] { return state_.load() == State::idle; };
    State invited = State::invited;
    if (is_idle() || state_.compare_exchange_strong(invited, State::idle)) return;
    if (!spin_until(is_idle)) state_.wait(State::working);
  }

  void dismiss() { announce(State::dismissed); }

 private:
  /// As wide as a futex.
  enum class State : int { idle, invited, working, dismissed };

  void announce(State state) {
    state_.store(state);
    state_.notify_all();
  }

  void serve() {
    for (;;) {
      if (!spin_until([&] { return state_.load() != State::idle; })) state_.wait(State::idle);
      State seen = State::invited;
      if (state_.compare_exchange_strong(seen, State::working)) {
        crew_->work(member_);
        announce(State::idle);
      } else if (seen == State::dismissed) {
        return;
      }
    }
  }

  std::atomic<State> state_ = State::idle;
  Crew* crew_ = nullptr;
  int member_ = 0;
};

Cores::~Cores() {
  for (const std::shared_ptr<Helper>& helper : spare_) helper->dismiss();
}

Crew::Crew(std::shared_ptr<Cores> cores, int threads) : cores_(std::move(cores)), cursors_(threads) {
  helpers_.reserve(threads);
}

Crew::~Crew() = default;

Crew::Shift::Shift(Crew& crew) : crew_(crew) { ++crew_.cores_->busy_; }

Crew::Shift::~Shift() {
  crew_.resize(0);
  --crew_.cores_->busy_;
}

void Crew::resize(int wanted) {
  Cores& cores = *cores_;
  const auto has_too_many = [&] {
    return !helpers_.empty() && (std::ssize(helpers_) > wanted || cores.busy_ > cores.count_);
  };
  const auto has_too_few = [&] { return std::ssize(helpers_) < wanted && cores.busy_ < cores.count_; };
  if (!has_too_many() && !has_too_few()) return;

  // Helpers come back in the order in which they left, so each member finds its data in its core's cache.
  const std::scoped_lock lock(cores.mutex_);
  for (; has_too_many(); --cores.busy_) {
    cores.spare_.push_back(std::move(helpers_.back()));
    helpers_.pop_back();
  }
  for (; has_too_few(); ++cores.busy_) {
    if (cores.spare_.empty()) {
      cores.spare_.reserve(cores.count_);
      std::shared_ptr<Helper> fresh = Helper::start();
      if (!fresh) return;
      cores.spare_.push_back(std::move(fresh));
    }
    helpers_.push_back(std::move(cores.spare_.back()));
    cores.spare_.pop_back();
  }
}

void Crew::run(const Job& job) {
  resize(std::max(job.members - 1, static_cast<int>(helpers_.size())));
  const int invited = std::min(job.members - 1, static_cast<int>(helpers_.size()));
  job_ = job;
  for (int member = 0; member < job.members; ++member) cursors_[member].next_piece.store(0, std::memory_order_relaxed);
  for (int i = 0; i < invited; ++i) helpers_[i]->invite(*this, i + 1);
  work(0);
  for (int i = 0; i < invited; ++i) helpers_[i]->collect();
}

void Crew::work(int member) {
  const Job job = job_;
  const std::int64_t shares = std::int64_t{job.members} * job.pieces;
  for (int visited = 0; visited < job.members; ++visited) {
    const int owner = (member + visited) % job.members;
    std::atomic<int>& cursor = cursors_[owner].next_piece;
    while (cursor.load(std::memory_order_relaxed) < job.pieces) {
      const int piece = cursor.fetch_add(1, std::memory_order_relaxed);
      if (piece >= job.pieces) break;
      const std::int64_t number = std::int64_t{owner} * job.pieces + piece;
      const Share share{member, job.count * number / shares, job.count * (number + 1) / shares};
      if (share.begin < share.end) job.call(job.body, share);
    }
  }
}

}  // namespace inferfuse::cpu
