#include "graph/support/aligned_memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

namespace inferfuse {

std::shared_ptr<std::byte> allocate_aligned(std::int64_t bytes) {
  constexpr std::int64_t cache_line = 64;
  constexpr std::int64_t huge_page = 2 << 20;
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes < huge_page ? cache_line : huge_page, bytes + 1) != 0) throw std::bad_alloc();
  // Kernels walk through more pages than the TLB holds. The advice leaves out the last part, so that it wastes nothing.
  if (bytes >= huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
}

}  // namespace inferfuse
