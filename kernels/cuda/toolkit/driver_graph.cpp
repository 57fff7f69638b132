#include "kernels/cuda/toolkit/driver_graph.h"

#include <array>
#include <utility>

namespace inferfuse::cuda {
namespace {

/// `arguments` points to the address of the launch's arguments.
CUDA_KERNEL_NODE_PARAMS node_parameters(const Launch& launch, void** arguments) {
  return {.func = static_cast<CUfunction>(launch.function.handle.get()),
          .gridDimX = static_cast<unsigned>(launch.blocks),
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = static_cast<unsigned>(launch.kernel->threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(launch.kernel->shared_bytes),
          .kernelParams = arguments};
}

CUgraphNode add_node(CUgraph graph, const Launch& launch) {
  void* arguments = const_cast<std::byte*>(launch.arguments.data());
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(launch, &arguments);
  CUgraphNode node = nullptr;
  CUresult result = driver().cuGraphAddKernelNode(&node, graph, nullptr, 0, &parameters);
  if (result == CUDA_SUCCESS && launch.kernel->cluster_blocks > 1) {
    CUkernelNodeAttrValue cluster{};
    cluster.clusterDim = {static_cast<unsigned>(launch.kernel->cluster_blocks), 1, 1};
    result = driver().cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &cluster);
  }
  if (result != CUDA_SUCCESS) check(result, "launching " + launch.kernel->name());
  return node;
}

/// A programmatic edge lets `to` start as soon as `from` allows that.
void add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to, bool is_programmatic) {
  const CUgraphEdgeData programmatic{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                     .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  check(driver().cuGraphAddDependencies_v2(graph, &from, &to, is_programmatic ? &programmatic : nullptr, 1),
        "building a graph");
}

}  // namespace

RecordedGraph build_graph(std::span<const Launch> launches, const SharedContext& context) {
  CUgraph graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), "building a graph");
  RecordedGraph built{own(graph, context, driver().cuGraphDestroy)};
  std::array<CUgraphNode, max_streams> tails{};
  for (const Launch& launch : launches) {
    CUgraphNode node = built.nodes.emplace_back(add_node(graph, launch));
    if (CUgraphNode tail = std::exchange(tails.at(launch.order.stream), node))
      add_edge(graph, tail, node, launch.dependent && launch.order.awaited.empty());
    for (const std::size_t awaited : launch.order.awaited) add_edge(graph, built.nodes.at(awaited), node, false);
  }
  return built;
}

RecordedGraph instantiated(RecordedGraph recorded, const SharedContext& context) {
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, recorded.graph.get(), 0), "instantiating a graph");
  recorded.executable = own(executable, context, driver().cuGraphExecDestroy);
  return recorded;
}

RecordedParts record_around_libraries(std::span<const Launch> launches, const SharedContext& context) {
  RecordedParts parts;
  std::vector<Launch> ours;
  const auto end_graph = [&] {
    if (!ours.empty()) parts.emplace_back(instantiated(build_graph(ours, context), context));
    ours.clear();
  };
  for (const Launch& launch : launches) {
    if (launch.function.plan) {
      end_graph();
      parts.emplace_back(launch);
    } else {
      ours.emplace_back(launch).order = {};
    }
  }
  end_graph();
  return parts;
}

void patch_graph(const RecordedParts& parts, std::size_t position, const Launch& launch) {
  const auto length_of = [](const RecordedParts::value_type& part) {
    const auto* graph = std::get_if<RecordedGraph>(&part);
    return graph != nullptr ? graph->nodes.size() : 1;
  };
  auto part = parts.begin();
  while (position >= length_of(*part)) position -= length_of(*part++);
  const auto& recorded = std::get<RecordedGraph>(*part);
  void* arguments = const_cast<std::byte*>(launch.arguments.data());
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(launch, &arguments);
  check(driver().cuGraphExecKernelNodeSetParams(recorded.executable.get(), recorded.nodes.at(position), &parameters),
        "changing a graph's arguments");
}

}  // namespace inferfuse::cuda
