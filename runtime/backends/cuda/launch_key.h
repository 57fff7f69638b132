#pragma once

#include <utility>
#include <vector>

#include "runtime/backends/cuda/arena.h"

namespace inferfuse::cuda {

/// All that can change in a kernel's launch: where its buffers lie, and its free sizes. Comparing them costs far less
/// than making the launch again, and a decoder's next token leaves most launches as they were.
class LaunchKey {
 public:
  /// That of a task on the host, which matches any arena.
  LaunchKey() = default;
  /// It matches no arena until it is updated.
  explicit LaunchKey(const Kernel& kernel);

  bool uses(BufferId buffer) const;
  bool matches(const Arena& arena) const;
  void update(const Arena& arena);

 private:
  void add(const Size& size);
  /// Its buffer and its offset.
  void add(const Operand& operand);

  std::vector<std::pair<BufferId, const std::byte*>> starts_;
  std::vector<std::pair<Size, std::int64_t>> sizes_;
};

}  // namespace inferfuse::cuda
