// Large copies between the GPU and host memory that is not pinned. The driver passes those through a pinned buffer on
// one thread, at a fifth of the bus's speed. Here several threads do it, each filling one buffer while another travels.
#pragma once

#include <array>
#include <mutex>
#include <vector>

#include "kernels/cpu/crew.h"
#include "kernels/cuda/toolkit/driver.h"

namespace inferfuse::cuda {

/// It is thread-safe, and pins its buffers on first use.
class HostTransfers {
 public:
  explicit HostTransfers(SharedContext context);

  /// Below some size, waking threads takes longer than they save.
  static bool is_large(std::size_t bytes);

  /// Does the copy after the stream's earlier work if it is of that kind, and returns whether it was. The host's side
  /// is done with on return. The context is current.
  bool try_copy(void* to, const void* from, std::size_t bytes, CUstream stream);

 private:
  struct Buffer {
    std::shared_ptr<std::byte> memory;
    /// The end of its latest journey.
    std::shared_ptr<CUevent_st> arrived;
  };

  /// One thread's.
  struct Buffers {
    std::array<Buffer, 2> both;
    std::size_t turns = 0;

    Buffer& next() { return both.at(turns++ % both.size()); }
  };

  /// The bus carries both ways at once.
  struct Direction {
    std::mutex mutex;
    std::vector<Buffers> buffers;
    std::unique_ptr<cpu::Crew> crew;
  };

  struct Transfer;

  void prepare(Direction& direction) const;

  SharedContext context_;
  std::shared_ptr<cpu::Cores> cores_;
  Direction uploads_;
  Direction downloads_;
};

}  // namespace inferfuse::cuda
