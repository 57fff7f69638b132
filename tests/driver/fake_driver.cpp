// The stand-in driver's device, memory, streams and events.
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "tests/driver/fake_parts.h"

using namespace inferfuse;
using namespace inferfuse::fake;

struct CUevent_st {
  bool takes_times = false;
  double milliseconds = 0;
};

namespace {

constexpr std::size_t device_bytes = std::size_t{8} << 30;
/// How many contexts the thread has pushed.
thread_local int context_depth = 0;

template <class Handle>
CUresult give_handle(Handle* handle) {
  static std::atomic<std::uintptr_t> count = 0;
  return give(handle, std::bit_cast<Handle>(++count));
}

std::byte* host(CUdeviceptr address) { return std::bit_cast<std::byte*>(address); }

FakeDriver initial_state() {
  const char* emulated = std::getenv("INFERFUSE_EMULATED_GPU");
  if (emulated == nullptr) return {};
  return {
      .gpu_name = std::string("Emulated sm_") + emulated, .architecture = std::stoi(emulated), .runs_kernels = true};
}

/// It holds all ones.
std::byte* allocate_reachable(std::size_t bytes) {
  auto* memory = static_cast<std::byte*>(std::memset(::operator new(bytes, std::align_val_t{256}), 0xff, bytes));
  const Lock lock;
  shared().reachable[memory] = {bytes};
  return memory;
}

CUresult free_reachable(std::byte* memory) {
  const Lock lock;
  fake_driver().allocations.erase(memory);
  shared().reachable.erase(memory);
  ::operator delete(memory, std::align_val_t{256});
  return CUDA_SUCCESS;
}

CUresult result_of_waiting() {
  const Lock lock;
  if (std::exchange(shared().has_fault, false)) return CUDA_ERROR_LAUNCH_FAILED;
  return static_cast<CUresult>(fake_driver().error_of_waits);
}

}  // namespace

FakeDriver& inferfuse::fake_driver() {
  static FakeDriver state = initial_state();
  return state;
}

Shared& fake::shared() {
  static Shared state;
  return state;
}

bool fake::has_context() { return context_depth > 0; }

std::size_t fake::room_at(CUdeviceptr address) {
  const Lock lock;
  const auto next = fake_driver().allocations.upper_bound(host(address));
  if (next == fake_driver().allocations.begin()) return 0;
  const auto& [start, bytes] = *std::prev(next);
  return bytes - std::min<std::size_t>(bytes, address - std::bit_cast<CUdeviceptr>(start));
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
// clang-format off
CUresult cuInit(unsigned) { static const pid_t first = getpid(); return getpid() == first ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }
CUresult cuDriverGetVersion(int* version) { return give(version, fake_driver().is_outdated ? 11080 : CUDA_VERSION); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "refused"); }
CUresult cuDeviceGet(CUdevice* device, int) { return give(device, 0); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return give(name + fake_driver().gpu_name.copy(name, size - 1), 0); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give_handle(context); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext) { return give(&context_depth, context_depth + 1); }
CUresult cuCtxPopCurrent(CUcontext*) { return give(&context_depth, context_depth - 1); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&context_depth, context != nullptr ? 1 : 0); }
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }
CUresult cuMemFree(CUdeviceptr address) { return free_reachable(host(address)); }
CUresult cuMemFreeHost(void* address) { return free_reachable(static_cast<std::byte*>(address)); }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give_handle(stream); }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamGetId(CUstream stream, unsigned long long* id) { return give(id, std::bit_cast<std::uintptr_t>(stream)); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { const Lock lock; return give(&fake_driver().event_waits, fake_driver().event_waits + 1); }
CUresult cuEventCreate(CUevent* event, unsigned flags) { return give(event, new CUevent_st{flags == CU_EVENT_DEFAULT}); }
CUresult cuEventDestroy(CUevent event) { delete event; return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent) { { const Lock lock; ++fake_driver().synchronisations; } return result_of_waiting(); }
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }
// Drivers before CUDA 12.8 have only this first version.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) { return give(milliseconds, end->milliseconds - start->milliseconds); }
// clang-format on

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  const int architecture = fake_driver().architecture;
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, architecture / 10);
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return give(value, architecture % 10);
  if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(value, architecture == 90 ? 132 : 108);
  return give(
      value, which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR ? shared_bytes_per_multiprocessor() : 0);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const Lock lock;
  if (event->takes_times) shared().timed.insert(stream);
  return give(&event->milliseconds, shared().clock_milliseconds);
}

CUresult cuStreamSynchronize(CUstream stream) {
  const Lock lock;
  if (is_capturing(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  ++fake_driver().synchronisations;
  shared().timed.erase(stream);
  return result_of_waiting();
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  const Lock lock;
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  for (const std::size_t room : {room_at(to), room_at(from)}) {
    if (room > 0 && room < bytes) return CUDA_ERROR_INVALID_VALUE;
  }
  if ((room_at(to) > 0) != (room_at(from) > 0))
    (room_at(to) > 0 ? fake_driver().bytes_uploaded : fake_driver().bytes_downloaded) += bytes;
  ++fake_driver().copies;
  return submit(stream, [=] { std::memcpy(host(to), host(from), bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  if (room_at(to) < bytes) return CUDA_ERROR_INVALID_VALUE;
  return submit(stream, [=] { std::memset(host(to), value, bytes); });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  return has_context() ? give(address, allocate_reachable(bytes)) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const Lock lock;
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  if (fake_driver().allocations_left-- <= 0 || bytes > device_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = std::bit_cast<CUdeviceptr>(allocate_reachable(bytes));
  return give(&fake_driver().allocations[host(*address)], bytes);
}

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  const Lock lock;
  *available = *total = device_bytes;
  for (const auto& [start, bytes] : fake_driver().allocations) *available -= bytes;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* answer, CUpointer_attribute attribute, CUdeviceptr address) {
  if (room_at(address) == 0) return CUDA_ERROR_INVALID_VALUE;
  return give(static_cast<int*>(answer), attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? CU_MEMORYTYPE_DEVICE : 0);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers, CUdeviceptr address) {
  for (unsigned i = 0; i < count; ++i) {
    if (cuPointerGetAttribute(answers[i], attributes[i], address) != CUDA_SUCCESS) *static_cast<int*>(answers[i]) = 0;
  }
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
