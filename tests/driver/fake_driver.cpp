#include "tests/driver/fake_driver.h"

#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <set>
#include <span>
#include <string_view>
#include <utility>

using inferfuse::fake_driver;
using Arguments = inferfuse::FakeDriver::Arguments;

struct CUgraphNode_st {
  Arguments arguments;
  /// How long after the graph's start it ends.
  float end = 0;
  unsigned blocks = 1;
  unsigned cluster_blocks = 1;
  std::set<CUgraphNode> before;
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
/// Several threads make one large copy, and record its events.
std::mutex copies_mutex;
/// How many contexts the thread has pushed.
thread_local int context_depth = 0;
/// The most dynamic shared memory that each function was allowed.
std::map<CUfunction, unsigned> shared_limits;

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

CUresult valid_if(bool condition) { return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

bool is_capturing(CUstream stream) { return stream != nullptr && stream == fake_driver().capturing; }

/// The bytes from the address to the end of its allocation; 0 for the host's memory.
std::size_t room_at(CUdeviceptr address) {
  for (const auto& [start, bytes] : fake_driver().allocations) {
    if (const std::size_t offset = address - std::bit_cast<CUdeviceptr>(start); offset < bytes) return bytes - offset;
  }
  return 0;
}

int shared_bytes_per_multiprocessor() { return (fake_driver().architecture == 90 ? 228 : 164) * 1024; }

bool is_valid_cluster(unsigned blocks, unsigned cluster_blocks) {
  return cluster_blocks == 1 ||
         (fake_driver().architecture >= 90 && cluster_blocks <= 8 && blocks % cluster_blocks == 0);
}

/// `Shape` is a launch's configuration or a node's parameters. A null function is one that a test has not loaded.
template <class Shape>
CUresult check_launch(CUfunction function, const Shape& shape, unsigned cluster_blocks) {
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  return valid_if(shape.gridDimX > 0 && std::in_range<int>(shape.gridDimX) && shape.blockDimX > 0 &&
                  shape.blockDimX <= 1024 && is_valid_cluster(shape.gridDimX, cluster_blocks) &&
                  (function == nullptr || shape.sharedMemBytes <= shared_limits.at(function)));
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
  return valid_if(is_valid && last - map->opaque[0] < room_at(map->opaque[0]));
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
CUresult cuCtxPushCurrent(CUcontext) { return give(&context_depth, context_depth + 1); }
CUresult cuCtxPopCurrent(CUcontext*) { return give(&context_depth, context_depth - 1); }
CUresult cuMemFreeHost(void* address) { std::free(address); return CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { give_handle(function); return give(&shared_limits[*function], 48 * 1024); }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give_handle(stream); }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamGetId(CUstream stream, unsigned long long* id) { return give(id, std::bit_cast<std::uintptr_t>(stream)); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return give(&fake_driver().event_waits, fake_driver().event_waits + 1); }
CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) { ++fake_driver().captures; return give(&recording, new CUgraph_st); }
CUresult cuStreamEndCapture(CUstream, CUgraph* graph) { frontier.clear(); return give(graph, std::exchange(recording, nullptr)); }
CUresult cuGraphCreate(CUgraph* graph, unsigned) { return give(graph, new CUgraph_st); }
CUresult cuGraphExecDestroy(CUgraphExec) { return CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent* event, unsigned) { return give_handle(event); }
CUresult cuEventDestroy(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream) { const std::scoped_lock lock(copies_mutex); return give(&event_times[event], clock_milliseconds); }
CUresult cuEventSynchronize(CUevent) { return static_cast<CUresult>(fake_driver().error_of_waits); }
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }
// Drivers before CUDA 12.8 have only this first version.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) { return give(milliseconds, event_times[end] - event_times[start]); }
// clang-format on

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, fake_driver().architecture / 10);
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return give(value, fake_driver().architecture % 10);
  if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(value, 108);
  return give(
      value, which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR ? shared_bytes_per_multiprocessor() : 0);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  // The system keeps 1 KiB for each block.
  if (value > shared_bytes_per_multiprocessor() - 1024) return CUDA_ERROR_INVALID_VALUE;
  return give(&shared_limits.at(function), value);
}

CUresult cuStreamSynchronize(CUstream stream) {
  if (is_capturing(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  ++fake_driver().synchronisations;
  return static_cast<CUresult>(fake_driver().error_of_waits);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  for (const std::size_t room : {room_at(to), room_at(from)}) {
    if (room > 0 && room < bytes) return CUDA_ERROR_INVALID_VALUE;
  }
  std::memcpy(host(to), host(from), bytes);
  const std::scoped_lock lock(copies_mutex);
  if ((room_at(to) > 0) != (room_at(from) > 0))
    (room_at(to) > 0 ? fake_driver().bytes_uploaded : fake_driver().bytes_downloaded) += bytes;
  return give(&fake_driver().copies, fake_driver().copies + 1);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream) {
  if (room_at(to) < bytes) return CUDA_ERROR_INVALID_VALUE;
  std::memset(host(to), value, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  return give(address, std::memset(std::malloc(bytes), 0xff, bytes));
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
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
  if (room_at(address) == 0) return CUDA_ERROR_INVALID_VALUE;
  return give(static_cast<int*>(answer), attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? CU_MEMORYTYPE_DEVICE : 0);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers, CUdeviceptr address) {
  for (unsigned i = 0; i < count; ++i) {
    if (cuPointerGetAttribute(answers[i], attributes[i], address) != CUDA_SUCCESS) *static_cast<int*>(answers[i]) = 0;
  }
  return CUDA_SUCCESS;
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

CUresult cuLaunchKernelEx(const CUlaunchConfig* shape, CUfunction function, void** parameters, void**) {
  unsigned cluster_blocks = 1;
  for (const CUlaunchAttribute& attribute : std::span(shape->attrs, shape->numAttrs)) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) cluster_blocks = attribute.value.clusterDim.x;
  }
  if (const CUresult result = check_launch(function, *shape, cluster_blocks); result != CUDA_SUCCESS) return result;
  const Arguments arguments = arguments_in(parameters);
  if (recording == nullptr) {
    fake_driver().launches.push_back(arguments);
    return CUDA_SUCCESS;
  }
  float start = 0;
  for (const CUgraphNode_st* earlier : frontier) start = std::max(start, earlier->end);
  const float end = start + (arguments[0] == nullptr ? fake_driver().library_milliseconds : 1);
  return give(
      &frontier,
      std::vector{&recording->nodes.emplace_back(CUgraphNode_st{arguments, end, shape->gridDimX, cluster_blocks})});
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return give(status, is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode** nodes,
                                   const CUgraphEdgeData**, size_t* count) {
  *nodes = frontier.data();
  return give(count, frontier.size());
}

CUresult cuStreamUpdateCaptureDependencies_v2(CUstream, CUgraphNode* nodes, const CUgraphEdgeData*, size_t count,
                                              unsigned) {
  if (std::set(nodes, nodes + count).size() < count) return CUDA_ERROR_INVALID_VALUE;
  return give(&frontier, std::vector(nodes, nodes + count));
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  *node = &graph->nodes.emplace_back(CUgraphNode_st{arguments_in(parameters->kernelParams), 1, parameters->gridDimX});
  return check_launch(parameters->func, *parameters, 1);
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID which, const CUkernelNodeAttrValue* value) {
  if (which == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
    fake_driver().clusters.push_back(node->cluster_blocks = value->clusterDim.x);
  return valid_if(is_valid_cluster(node->blocks, node->cluster_blocks));
}

CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode* from, const CUgraphNode* to, const CUgraphEdgeData* edge,
                                   size_t) {
  const CUgraphEdgeData data = edge != nullptr ? *edge : CUgraphEdgeData{};
  const bool is_programmatic = data.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  if (!(*to)->before.insert(*from).second || data.to_port != 0 ||
      is_programmatic != (data.from_port == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC))
    return CUDA_ERROR_INVALID_VALUE;
  if (is_programmatic) ++fake_driver().programmatic_edges;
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
  node->arguments = arguments_in(parameters->kernelParams);
  return check_launch(parameters->func, *parameters, node->cluster_blocks);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  if (is_capturing(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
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
