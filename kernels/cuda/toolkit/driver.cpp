#include "kernels/cuda/toolkit/driver.h"

#include <algorithm>
#include <array>

#include "graph/support/checkpoint.h"

namespace inferfuse::cuda {
namespace {

/// The errors that CUDA gives again for all later work in the process.
bool is_sticky(CUresult result) {
  // CUDA 12.4 has no names for these two.
  constexpr int contained = 226;
  constexpr int tensor_memory_leak = 721;
  constexpr auto codes = std::to_array<int>(
      {CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_NVLINK_UNCORRECTABLE, contained, CUDA_ERROR_ILLEGAL_ADDRESS,
       CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_ASSERT, CUDA_ERROR_HARDWARE_STACK_ERROR, CUDA_ERROR_ILLEGAL_INSTRUCTION,
       CUDA_ERROR_MISALIGNED_ADDRESS, CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC, CUDA_ERROR_LAUNCH_FAILED,
       tensor_memory_leak, CUDA_ERROR_MPS_CLIENT_TERMINATED, CUDA_ERROR_EXTERNAL_DEVICE});
  return std::ranges::find(codes, result) != codes.end();
}

}  // namespace

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

void check(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_NOT_INITIALIZED && fork_count() > 0)
    throw Error(ErrorKind::device_lost, "this process was forked from one that had started CUDA, which CUDA forbids");
  const char* description = nullptr;
  driver().cuGetErrorString(result, &description);
  const std::string message = fmt::format("CUDA failed while {}: {} (error {})", doing,
                                          description != nullptr ? description : "unknown", static_cast<int>(result));
  if (is_sticky(result)) throw Error(ErrorKind::device_lost, message + "; only a new process can use the GPU again");
  failed("{}", message);
}

Current::Current(const SharedContext& context) {
  check(driver().cuCtxPushCurrent(context.get()), "entering its context");
}

Current::~Current() { driver().cuCtxPopCurrent(nullptr); }

std::shared_ptr<std::byte> allocate_pinned(const SharedContext& context, std::size_t bytes) {
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP), "pinning host memory");
  return own(static_cast<std::byte*>(memory), context, driver().cuMemFreeHost);
}

}  // namespace inferfuse::cuda
