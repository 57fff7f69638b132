#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace inferfuse {

/// A buffer that is needed from step `first` to step `last`, both included.
struct Lifetime {
  std::int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaPlan {
  /// One for each buffer, each a multiple of `arena_alignment`.
  std::vector<std::int64_t> offsets;
  std::int64_t bytes = 0;
  /// The buffers that were placed.
  std::vector<Lifetime> buffers;
};

constexpr std::int64_t arena_alignment = 256;

/// What to allocate for an arena that may have to grow again.
constexpr std::int64_t with_headroom(std::int64_t bytes) {
  return bytes + std::min(bytes / 2, std::int64_t{256} << 20);
}

/// Places buffers in one arena so that no two that are needed at the same step overlap.
ArenaPlan plan_arena(std::span<const Lifetime> buffers);

}  // namespace inferfuse
