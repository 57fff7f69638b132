// The stand-in driver's modules, launches, captures and graphs.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <list>
#include <random>
#include <set>
#include <span>
#include <string_view>

#include "tests/driver/fake_parts.h"

using namespace inferfuse;
using namespace inferfuse::fake;

struct CUfunc_st {
  /// Null unless the GPU is emulated.
  std::shared_ptr<const emulator::Program> program;
  /// The most dynamic shared memory that it is allowed.
  unsigned shared_limit = 48 * 1024;
};

struct CUmod_st {
  /// Empty for machine code.
  std::string ptx;
  std::list<CUfunc_st> functions;
};

struct CUgraphNode_st {
  FakeDriver::Arguments arguments{};
  std::shared_ptr<const emulator::Program> program;
  std::vector<std::byte> parameters;
  emulator::Grid grid;
  /// In place of a kernel.
  std::function<void()> work;
  /// How long after the graph's start it ends.
  float end = 1;
  std::set<CUgraphNode> before;
};

/// Also serves as the executable graph, which shares its nodes.
struct CUgraph_st {
  std::list<CUgraphNode_st> nodes;
  int owners = 1;
  /// Of its last emulated run.
  double milliseconds = 0;
};

namespace {

struct Capture {
  /// Null if a test only pretends to capture.
  CUgraph graph = nullptr;
  /// What its next node will follow.
  std::vector<CUgraphNode> frontier;
};

std::map<CUstream, Capture> captures;

unsigned next_seed() {
  static unsigned count = 0;
  return ++count * 0x9e3779b9;
}

bool is_valid_cluster(const emulator::Grid& grid) {
  return grid.cluster_blocks == 1 ||
         (fake_driver().architecture >= 90 && grid.cluster_blocks <= 8 && grid.blocks % grid.cluster_blocks == 0);
}

/// `Shape` is a launch's configuration or a node's parameters. A null function is one that a test has not loaded.
template <class Shape>
CUresult set_kernel(CUgraphNode_st& node, CUfunction function, const Shape& shape, void** parameters) {
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  const auto* bytes = static_cast<const std::byte*>(parameters[0]);
  node.arguments = *static_cast<const FakeDriver::Arguments*>(parameters[0]);
  node.program = function != nullptr ? function->program : nullptr;
  if (node.program) node.parameters.assign(bytes, bytes + emulator::parameter_bytes(*node.program));
  node.grid = {shape.gridDimX, shape.blockDimX, shape.sharedMemBytes, node.grid.cluster_blocks};
  return valid_if(shape.gridDimX > 0 && std::in_range<int>(shape.gridDimX) && shape.blockDimX > 0 &&
                  shape.blockDimX <= 1024 && is_valid_cluster(node.grid) &&
                  (function == nullptr || shape.sharedMemBytes <= function->shared_limit));
}

/// An emulated instruction takes a nanosecond.
CUresult execute(CUgraphNode_st& node) {
  if (node.work) {
    node.work();
  } else if (!node.program) {
    fake_driver().launches.push_back(node.arguments);
  } else if (!shared().has_fault) {
    try {
      shared().clock_milliseconds +=
          1e-6 * emulator::run(*node.program, node.grid, node.parameters.data(), shared().reachable, next_seed());
    } catch (const std::runtime_error& error) {
      std::fprintf(stderr, "emulator: %s\n", error.what());
      shared().has_fault = true;
    }
  }
  return CUDA_SUCCESS;
}

CUresult submit_node(CUstream stream, CUgraphNode_st node) {
  const Lock lock;
  const auto found = captures.find(stream);
  const float milliseconds = node.arguments[0] == nullptr ? fake_driver().library_milliseconds : 1;
  if (found == captures.end() || found->second.graph == nullptr) {
    if (!fake_driver().runs_kernels && !node.work) shared().clock_milliseconds += milliseconds;
    return execute(node);
  }
  Capture& capture = found->second;
  float start = 0;
  for (const CUgraphNode_st* earlier : capture.frontier) start = std::max(start, earlier->end);
  node.end = start + milliseconds;
  node.before = {capture.frontier.begin(), capture.frontier.end()};
  return give(&capture.frontier, std::vector{&capture.graph->nodes.emplace_back(std::move(node))});
}

/// Runs the nodes in some order that their edges allow, so that a missing edge shows.
void execute_shuffled(CUgraph_st& graph) {
  std::vector<CUgraphNode> nodes;
  for (CUgraphNode_st& node : graph.nodes) nodes.push_back(&node);
  std::ranges::shuffle(nodes, std::minstd_rand(next_seed()));
  std::set<CUgraphNode> seen;
  const std::function<void(CUgraphNode)> visit = [&](CUgraphNode node) {
    if (!seen.insert(node).second) return;
    std::ranges::for_each(node->before, visit);
    execute(*node);
  };
  std::ranges::for_each(nodes, visit);
}

}  // namespace

bool fake::is_capturing(CUstream stream) {
  const Lock lock;
  return stream != nullptr &&
         (stream == fake_driver().capturing || (captures.contains(stream) && captures.at(stream).graph != nullptr));
}

CUresult fake::submit(CUstream stream, const std::function<void()>& work) {
  return submit_node(stream, {.work = work});
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
// clang-format off
CUresult cuModuleUnload(CUmodule module) { delete module; return CUDA_SUCCESS; }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) { const Lock lock; ++fake_driver().captures; return give(&captures[stream], Capture{new CUgraph_st}); }
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) { const Lock lock; return give(graph, captures.extract(stream).mapped().graph); }
CUresult cuGraphCreate(CUgraph* graph, unsigned) { return give(graph, new CUgraph_st); }
CUresult cuGraphDestroy(CUgraph graph) { if (--graph->owners == 0) delete graph; return CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return cuGraphDestroy(reinterpret_cast<CUgraph>(executable)); }
// clang-format on

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const Lock lock;
  const std::string_view code(static_cast<const char*>(image));
  const std::size_t target = code.find(".target ");
  const bool is_ptx = target != std::string_view::npos;
  if (!is_ptx && (fake_driver().runs_kernels || !code.starts_with("\177ELF"))) return CUDA_ERROR_INVALID_IMAGE;
  if (is_ptx) fake_driver().ptx_targets.emplace_back(code.substr(target, code.find('\n', target) - target));
  if (fake_driver().refusals-- > 0) return CUDA_ERROR_INVALID_IMAGE;
  return give(module, new CUmod_st{std::string(is_ptx ? code : "")});
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const Lock lock;
  CUfunc_st found;
  fake_driver().functions.emplace_back(name);
  try {
    if (fake_driver().runs_kernels) found.program = emulator::read_ptx(module->ptx, name);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "emulator: %s\n", error.what());
    return CUDA_ERROR_INVALID_PTX;
  }
  return give(function, &module->functions.emplace_back(found));
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  // From Ampere on, the system keeps 1 KiB for each block.
  const int fixed = (fake_driver().architecture >= 80 ? 1024 : 0) +
                    (function->program ? emulator::static_shared_bytes(*function->program) : 0);
  if (fixed + value > shared_bytes_per_multiprocessor()) return CUDA_ERROR_INVALID_VALUE;
  return give(&function->shared_limit, value);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* shape, CUfunction function, void** parameters, void**) {
  CUgraphNode_st node;
  for (const CUlaunchAttribute& attribute : std::span(shape->attrs, shape->numAttrs)) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) node.grid.cluster_blocks = attribute.value.clusterDim.x;
  }
  const CUresult result = set_kernel(node, function, *shape, parameters);
  return result != CUDA_SUCCESS ? result : submit_node(shape->hStream, std::move(node));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return give(status, is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                   const CUgraphNode** nodes, const CUgraphEdgeData**, size_t* count) {
  const Lock lock;
  *nodes = captures[stream].frontier.data();
  return give(count, captures[stream].frontier.size());
}

CUresult cuStreamUpdateCaptureDependencies_v2(CUstream stream, CUgraphNode* nodes, const CUgraphEdgeData*, size_t count,
                                              unsigned) {
  const Lock lock;
  if (std::set(nodes, nodes + count).size() < count) return CUDA_ERROR_INVALID_VALUE;
  return give(&captures[stream].frontier, std::vector(nodes, nodes + count));
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  *node = &graph->nodes.emplace_back();
  return set_kernel(**node, parameters->func, *parameters, parameters->kernelParams);
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID which, const CUkernelNodeAttrValue* value) {
  const Lock lock;
  if (which == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) node->grid.cluster_blocks = value->clusterDim.x;
  if (which == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && !node->program)
    fake_driver().clusters.push_back(value->clusterDim.x);
  return valid_if(is_valid_cluster(node->grid));
}

CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode* from, const CUgraphNode* to, const CUgraphEdgeData* edge,
                                   size_t) {
  const Lock lock;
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
  std::ranges::for_each(child->nodes, execute);
  return give(node, &whole);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  const Lock lock;
  ++fake_driver().instantiations;
  ++graph->owners;
  return give(executable, reinterpret_cast<CUgraphExec>(graph));
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  const Lock lock;
  ++fake_driver().patches;
  return set_kernel(*node, parameters->func, *parameters, parameters->kernelParams);
}

CUresult cuGraphUpload(CUgraphExec /*executable*/, CUstream stream) {
  const Lock lock;
  ++fake_driver().uploads;
  return is_capturing(stream) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  const Lock lock;
  if (is_capturing(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  CUgraph_st& graph = *reinterpret_cast<CUgraph>(executable);
  ++fake_driver().graph_launches;
  if (graph.milliseconds > 0 && shared().timed.contains(stream)) {
    // Emulating it again would take long, and give the same time.
    shared().clock_milliseconds += graph.milliseconds;
  } else if (fake_driver().runs_kernels) {
    const double start = shared().clock_milliseconds;
    execute_shuffled(graph);
    graph.milliseconds = shared().clock_milliseconds - start;
  } else if (!graph.nodes.empty()) {
    std::ranges::for_each(graph.nodes, execute);
    const CUgraphNode_st& last = *std::ranges::max_element(graph.nodes, {}, &CUgraphNode_st::end);
    const auto milliseconds_of = fake_driver().graph_milliseconds;
    shared().clock_milliseconds += milliseconds_of != nullptr ? milliseconds_of(last.arguments) : last.end;
  }
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
