// The threads that kernels run on, and how inferences that run at once share the cores.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace inferfuse::cpu {

/// A run of some numbered tasks, and the number of the thread that does them. The calling thread is member 0.
struct Share {
  int member;
  std::int64_t begin;
  std::int64_t end;
};

/// `count` tasks, as an equal part for each of `members` threads, each part in `pieces` shares.
struct Job {
  std::int64_t count;
  int members;
  int pieces;
  const void* body;
  void (*call)(const void* body, Share share);
};

class Helper;

/// Counts the threads that are computing, and lends helpers while there are cores to spare. Thread-safe.
class Cores {
 public:
  explicit Cores(int count) : count_(count) {}
  Cores(const Cores&) = delete;
  Cores& operator=(const Cores&) = delete;
  ~Cores();

  int count() const { return count_; }

 private:
  friend class Crew;

  int count_;
  /// Callers and lent helpers.
  std::atomic<int> busy_ = 0;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Helper>> spare_;
};

/// One calling thread and the helpers that it has borrowed.
class Crew {
 public:
  Crew(std::shared_ptr<Cores> cores, int threads);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  /// Counts the caller as busy for its lifetime, and gives the helpers back at its end.
  class Shift {
   public:
    explicit Shift(Crew& crew);
    Shift(const Shift&) = delete;
    Shift& operator=(const Shift&) = delete;
    ~Shift();

   private:
    Crew& crew_;
  };

  /// Does the job, within a Shift. A member that has done its part takes shares from the others', so one that is slow,
  /// asleep or missing holds up nothing that it has not begun.
  void run(const Job& job);

 private:
  friend class Helper;

  /// Its own cache line keeps members from slowing each other.
  struct alignas(64) Cursor {
    std::atomic<int> next_piece;
  };

  /// Borrows or gives back helpers until there are `wanted`, or no core is free, or none is shared.
  void resize(int wanted);
  void work(int member);

  std::shared_ptr<Cores> cores_;
  std::vector<std::shared_ptr<Helper>> helpers_;
  std::vector<Cursor> cursors_;
  Job job_{};
};

}  // namespace inferfuse::cpu
