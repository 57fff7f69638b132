#include <unordered_map>

#include "graph/ir/graph.h"
#include "graph/support/fail.h"

namespace inferfuse {

std::vector<Tensor> evaluate(const Graph& graph, Tensors inputs, const std::function<void(const Node&)>& after_node) {
  struct Results {
    std::vector<Tensor> tensors;
    std::size_t uses_left = 0;
  };
  std::unordered_map<const Node*, Results> live;
  const auto take = [&](const Values& values) {
    std::vector<Tensor> tensors;
    for (const Value value : values) {
      Results& results = live.try_emplace(value.node, Results{{}, value.node->uses().size()}).first->second;
      if (results.tensors.empty()) results.tensors = {value.constant()->value()};
      tensors.push_back(results.tensors[value.index]);
      if (--results.uses_left == 0) live.erase(value.node);
    }
    return tensors;
  };

  if (inputs.size() != graph.inputs().size()) failed("got {} inputs for {}", inputs.size(), graph.inputs().size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Value input = graph.inputs()[index];
    if (input.type() != type_of(inputs[index])) {
      failed("input {} is {}, not {}", index, to_string(type_of(inputs[index])), to_string(input.type()));
    }
    live[input.node] = {{inputs[index]}, input.node->uses().size()};
  }
  for (const Node& node : graph.nodes()) {
    if (!node.op()) continue;
    std::vector<Tensor> results = node.op()->evaluate(take(node.inputs()));
    live[&node] = {std::move(results), node.uses().size()};
    if (after_node) after_node(node);
  }
  return take(graph.outputs());
}

}  // namespace inferfuse
