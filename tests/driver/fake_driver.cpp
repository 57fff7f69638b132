#include "tests/driver/fake_driver.h"

#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <string_view>
#include <utility>

using inferfuse::fake_driver;
using Arguments = inferfuse::FakeDriver::Arguments;

struct CUgraphNode_st {
  Arguments arguments;
  /// How long after the graph's start it ends.
  float end = 0;
};

/// Also serves as the executable graph, which shares its nodes.
struct CUgraph_st {
  std::list<CUgraphNode_st> nodes;
};

namespace {

CUgraph recording = nullptr;
/// What the next node of the recording will follow.
std::vector<CUgraphNode> frontier;
/// Only graphs take time.
double clock_milliseconds = 0;
std::map<CUevent, double> event_times;
/// Several threads record the events of one large copy.
std::mutex events_mutex;

Arguments arguments_in(void** parameters) { return *static_cast<const Arguments*>(parameters[0]); }

template <class Place, class Value>
CUresult give(Place* place, Value value) {
  *place = std::move(value);
  return CUDA_SUCCESS;
}

template <class Handle>
CUresult give_handle(Handle* handle) {
  static std::uintptr_t count = 0;
  return give(handle, std::bit_cast<Handle>(++count));
}

void* host(CUdeviceptr address) { return std::bit_cast<void*>(address); }

CUresult copy(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
  return CUDA_SUCCESS;
}

}  // namespace

inferfuse::FakeDriver& inferfuse::fake_driver() {
  static FakeDriver state;
  return state;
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
CUresult cuCtxPushCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext*) { return CUDA_SUCCESS; }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) { return copy(host(to), host(from), bytes); }
CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) { return give(address, std::malloc(bytes)); }
CUresult cuMemFreeHost(void* address) { std::free(address); return CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { return give_handle(function); }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give_handle(stream); }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return static_cast<CUresult>(fake_driver().error_of_waits); }
CUresult cuStreamGetId(CUstream stream, unsigned long long* id) { return give(id, std::bit_cast<std::uintptr_t>(stream)); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return give(&fake_driver().event_waits, fake_driver().event_waits + 1); }
CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) { return give(&recording, new CUgraph_st); }
CUresult cuStreamEndCapture(CUstream, CUgraph* graph) { frontier.clear(); return give(graph, std::exchange(recording, nullptr)); }
CUresult cuGraphExecDestroy(CUgraphExec) { return CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent* event, unsigned) { return give_handle(event); }
CUresult cuEventDestroy(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream) { const std::scoped_lock lock(events_mutex); return give(&event_times[event], clock_milliseconds); }
CUresult cuEventSynchronize(CUevent) { return static_cast<CUresult>(fake_driver().error_of_waits); }
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) { return give(milliseconds, event_times[end] - event_times[start]); }
// clang-format on

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, fake_driver().architecture / 10);
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return give(value, fake_driver().architecture % 10);
  if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(value, 108);
  return give(value, which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR ? 164 * 1024 : 0);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (fake_driver().allocations_left-- <= 0) return CUDA_ERROR_OUT_OF_MEMORY;
  auto* memory = static_cast<std::byte*>(std::memset(std::aligned_alloc(256, bytes), 0xff, bytes));
  fake_driver().allocations[memory] = bytes;
  return give(address, std::bit_cast<CUdeviceptr>(memory));
}

CUresult cuMemFree(CUdeviceptr address) {
  fake_driver().allocations.erase(std::bit_cast<std::byte*>(address));
  std::free(std::bit_cast<void*>(address));
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* answer, CUpointer_attribute attribute, CUdeviceptr address) {
  const int value = attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? CU_MEMORYTYPE_DEVICE : 0;
  for (const auto& [start, bytes] : fake_driver().allocations) {
    if (address - std::bit_cast<CUdeviceptr>(start) < bytes) return give(static_cast<int*>(answer), value);
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const std::string_view code(static_cast<const char*>(image));
  if (const std::size_t target = code.find(".target "); target != std::string_view::npos)
    fake_driver().ptx_targets.emplace_back(code.substr(target, code.find('\n', target) - target));
  else if (!code.starts_with("\177ELF"))
    return CUDA_ERROR_INVALID_IMAGE;
  const bool refuses = fake_driver().refusals-- > 0;
  return refuses ? CUDA_ERROR_INVALID_IMAGE : give_handle(module);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig*, CUfunction, void** parameters, void**) {
  const Arguments arguments = arguments_in(parameters);
  if (recording == nullptr) {
    fake_driver().launches.push_back(arguments);
    return CUDA_SUCCESS;
  }
  float start = 0;
  for (const CUgraphNode_st* earlier : frontier) start = std::max(start, earlier->end);
  const float end = start + (arguments[0] == nullptr ? fake_driver().library_milliseconds : 1);
  return give(&frontier, std::vector{&recording->nodes.emplace_back(CUgraphNode_st{arguments, end})});
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const bool is_capturing = stream != nullptr && stream == fake_driver().capturing;
  return give(status, is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode** nodes,
                                   const CUgraphEdgeData**, size_t* count) {
  *nodes = frontier.data();
  return give(count, frontier.size());
}

CUresult cuStreamUpdateCaptureDependencies_v2(CUstream, CUgraphNode* nodes, const CUgraphEdgeData*, size_t count,
                                              unsigned) {
  return give(&frontier, std::vector(nodes, nodes + count));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  ++fake_driver().instantiations;
  return give(executable, reinterpret_cast<CUgraphExec>(graph));
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return give(&node->arguments, arguments_in(parameters->kernelParams));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  if (stream != nullptr && stream == fake_driver().capturing) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  float end = 0;
  for (const CUgraphNode_st& node : reinterpret_cast<CUgraph>(executable)->nodes) {
    fake_driver().launches.push_back(node.arguments);
    end = std::max(end, node.end);
  }
  clock_milliseconds += end;
  return CUDA_SUCCESS;
}

// This GPU is older than the tensor memory accelerator.
CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*,
                                const cuuint64_t*, const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*,
                                 const cuuint64_t*, const int*, const int*, cuuint32_t, cuuint32_t, const cuuint32_t*,
                                 CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
