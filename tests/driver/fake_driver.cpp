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

constexpr int map_rank = 4;

/// Checks what cuda.h demands of both kinds of tensor map, and that the tensor lies in one allocation.
CUresult encode(CUtensorMap* map, CUtensorMapDataType type, void* address, const cuuint64_t* sizes,
                const cuuint64_t* strides, cuuint32_t box_columns, const cuuint32_t* steps,
                CUtensorMapSwizzle swizzle) {
  const bool is_short = type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 || type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  const cuuint64_t element_bytes = type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : is_short ? 2 : 4;
  const cuuint64_t row_bytes = box_columns * element_bytes;
  bool is_valid = std::bit_cast<CUdeviceptr>(address) % 16 == 0 && row_bytes % 16 == 0 &&
                  (swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || row_bytes <= 16U << swizzle);
  cuuint64_t last = std::bit_cast<CUdeviceptr>(address);
  for (int axis = 0; axis < map_rank; ++axis) {
    const cuuint64_t stride = axis == 0 ? element_bytes : strides[axis - 1];
    is_valid = is_valid && sizes[axis] > 0 && steps[axis] > 0 && steps[axis] <= 8 &&
               (axis == 0 || (stride % 16 == 0 && stride >> 40 == 0));
    last += (sizes[axis] - 1) * stride;
    map->opaque[2 + axis] = sizes[axis] << 40 | stride;
  }
  map->opaque[0] = std::bit_cast<CUdeviceptr>(address);
  const auto holds_tensor = [&](const auto& allocation) {
    const auto start = std::bit_cast<CUdeviceptr>(allocation.first);
    return start <= map->opaque[0] && last < start + allocation.second;
  };
  return is_valid && std::ranges::any_of(fake_driver().allocations, holds_tensor) ? CUDA_SUCCESS
                                                                                  : CUDA_ERROR_INVALID_VALUE;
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
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream) { std::memset(host(to), value, bytes); return CUDA_SUCCESS; }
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
CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) { ++fake_driver().captures; return give(&recording, new CUgraph_st); }
CUresult cuStreamEndCapture(CUstream, CUgraph* graph) { frontier.clear(); return give(graph, std::exchange(recording, nullptr)); }
CUresult cuGraphCreate(CUgraph* graph, unsigned) { return give(graph, new CUgraph_st); }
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
  const int shared_bytes = (fake_driver().architecture == 90 ? 228 : 164) * 1024;
  return give(value, which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR ? shared_bytes : 0);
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

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return give(node, &graph->nodes.emplace_back(CUgraphNode_st{arguments_in(parameters->kernelParams), 1}));
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode, CUkernelNodeAttrID which, const CUkernelNodeAttrValue* value) {
  if (which == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) fake_driver().clusters.push_back(value->clusterDim.x);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode* from, const CUgraphNode* to, const CUgraphEdgeData* edge,
                                   size_t) {
  if (edge != nullptr && edge->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC) ++fake_driver().programmatic_edges;
  return give(&(*to)->end, std::max((*to)->end, (*from)->end + 1));
}

/// Only a caller's capture gets children.
CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph, const CUgraphNode*, size_t, CUgraph child) {
  static CUgraphNode_st whole;
  for (const CUgraphNode_st& part : child->nodes) fake_driver().launches.push_back(part.arguments);
  return give(node, &whole);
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
  ++fake_driver().patches;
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

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (std::any_of(box, box + map_rank, [](cuuint32_t side) { return side == 0 || side > 256; }))
    return CUDA_ERROR_INVALID_VALUE;
  return encode(map, type, address, sizes, strides, box[0], steps, swizzle);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t, void* address,
                                 const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower, const int* upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps, CUtensorMapInterleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  for (const int axis : {0, 1}) {
    if (!std::in_range<std::int8_t>(lower[axis]) || !std::in_range<std::int8_t>(upper[axis]) ||
        static_cast<std::int64_t>(sizes[1 + axis]) + upper[axis] <= lower[axis])
      return CUDA_ERROR_INVALID_VALUE;
  }
  if (channels > 256 || pixels > 1024) return CUDA_ERROR_INVALID_VALUE;
  return encode(map, type, address, sizes, strides, channels, steps, swizzle);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
