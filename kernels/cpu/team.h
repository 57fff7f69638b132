#pragma once

#include <algorithm>

#include "kernels/cpu/crew.h"

namespace inferfuse::cpu {

/// How many of a crew's threads one kernel is planned for.
class Team {
 public:
  /// As many of `threads` as `work` pays for. Its unit is about one vector instruction.
  Team(int threads, double work)
      : size_(static_cast<int>(std::clamp<double>(work / min_part, 1, threads))),
        pieces_(static_cast<int>(std::clamp<double>(work / size_ / min_piece, 1, max_pieces))) {}

  int size() const { return size_; }
  /// For a kernel that repeats some work at the start of each share.
  void limit_pieces(std::int64_t most) { pieces_ = static_cast<int>(std::clamp<std::int64_t>(most, 1, pieces_)); }

  /// Calls `body(Share)`, which must not throw, for runs that make up `count` tasks.
  template <class Body>
  void split(Crew& crew, std::int64_t count, const Body& body) const {
    if (size_ == 1 || count == 1) {
      body(Share{0, 0, count});
    } else {
      crew.run({count, size_, pieces_, &body,
                [](const void* erased, Share share) { (*static_cast<const Body*>(erased))(share); }});
    }
  }

 private:
  static constexpr double min_part = 6000;
  static constexpr double min_piece = 100000;
  static constexpr double max_pieces = 16;

  int size_;
  int pieces_;
};

}  // namespace inferfuse::cpu
