#include "importers/onnx/file/sort_nodes.h"

#include <algorithm>
#include <queue>
#include <set>
#include <unordered_map>

#include "graph/support/fail.h"

namespace inferfuse::importer {
namespace {

constexpr int no_node = -1;

/// The position of the node that defines each name; `no_node` for inputs and initializers.
std::unordered_map<std::string_view, int> find_producers(const OnnxGraph& graph) {
  std::unordered_map<std::string_view, int> producers;
  const auto define = [&](const std::string& name, int producer) {
    if (!name.empty() && !producers.emplace(name, producer).second) invalid("the value '{}' is defined twice", name);
  };
  for (const Declaration& input : graph.inputs) define(input.tensor.name, no_node);
  for (const Initializer& initializer : graph.initializers) define(initializer.name, no_node);
  for (const OnnxNode& node : graph.nodes) {
    for (const std::string& output : node.outputs) define(output, node.position);
  }
  return producers;
}

std::vector<std::string_view> names_used(const OnnxNode& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* subgraph = std::get_if<std::shared_ptr<const OnnxGraph>>(&attribute)) {
      names.insert(names.end(), (*subgraph)->captures.begin(), (*subgraph)->captures.end());
    }
  }
  std::erase(names, "");
  return names;
}

}  // namespace

void sort_nodes(OnnxGraph& graph) {
  const std::unordered_map<std::string_view, int> producers = find_producers(graph);
  std::set<std::string_view> captures;
  const auto producer_of = [&](std::string_view name) {
    const auto producer = producers.find(name);
    if (producer != producers.end()) return producer->second;
    captures.insert(name);
    return no_node;
  };

  std::vector<std::vector<int>> users(graph.nodes.size());
  std::vector<int> awaited(graph.nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (const OnnxNode& node : graph.nodes) {
    for (const std::string_view name : names_used(node)) {
      const int producer = producer_of(name);
      if (producer == no_node) continue;
      users[producer].push_back(node.position);
      ++awaited[node.position];
    }
    if (awaited[node.position] == 0) ready.push(node.position);
  }
  for (const Declaration& output : graph.outputs) producer_of(output.tensor.name);
  graph.captures.assign(captures.begin(), captures.end());

  std::vector<OnnxNode> sorted;
  sorted.reserve(graph.nodes.size());
  while (!ready.empty()) {
    const int position = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[position]));
    for (const int user : users[position]) {
      if (--awaited[user] == 0) ready.push(user);
    }
  }
  if (sorted.size() < graph.nodes.size()) {
    const auto stuck = std::ranges::find_if(awaited, [](int count) { return count > 0; }) - awaited.begin();
    invalid("the graph has a cycle, on which node '{}' depends", graph.nodes[stuck].name);
  }
  graph.nodes = std::move(sorted);
}

}  // namespace inferfuse::importer
