// What the sources of the stand-in for libcuda.so.1 share.
#pragma once

#include <cuda.h>

#include <bit>
#include <functional>
#include <mutex>
#include <set>
#include <utility>

#include "tests/driver/fake_driver.h"
#include "tests/emulator/emulator.h"

namespace inferfuse::fake {

struct Shared {
  /// Held by every call that touches this or the FakeDriver.
  std::recursive_mutex mutex;
  /// Only graphs and emulated kernels take time.
  double clock_milliseconds = 0;
  /// On the device, and pinned on the host.
  emulator::Allocations reachable;
  /// Whether an emulated kernel has failed since the last wait.
  bool has_fault = false;
  /// The streams that have recorded a time since they were last waited for.
  std::set<CUstream> timed;
};

Shared& shared();

struct Lock : std::scoped_lock<std::recursive_mutex> {
  Lock() : scoped_lock(shared().mutex) {}
};

bool has_context();
bool is_capturing(CUstream stream);
/// Does the work now, or makes it a node of the stream's capture.
CUresult submit(CUstream stream, const std::function<void()>& work);
/// The bytes from the address to the end of its allocation; 0 for the host's memory.
std::size_t room_at(CUdeviceptr address);

inline int shared_bytes_per_multiprocessor() {
  return (fake_driver().architecture == 90 ? 228 : fake_driver().architecture == 75 ? 64 : 164) * 1024;
}

template <class Place, class Value>
CUresult give(Place* place, Value value) {
  *place = std::move(value);
  return CUDA_SUCCESS;
}

inline CUresult valid_if(bool condition) { return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

}  // namespace inferfuse::fake
