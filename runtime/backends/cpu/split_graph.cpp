#include "runtime/backends/cpu/split_graph.h"

#include <algorithm>
#include <map>
#include <set>

namespace inferfuse::cpu {
namespace {

using Nodes = std::set<const Node*>;

Nodes varying_nodes(const Graph& graph) {
  const auto is_free = [](Value value) { return !value.sizes().are_constant(); };
  Nodes nodes;
  for (const Node& node : graph.nodes()) {
    if ((node.op() && node.op()->has_free_sizes()) || std::ranges::any_of(node.inputs(), is_free) ||
        std::ranges::any_of(node.outputs(), is_free))
      nodes.insert(&node);
  }
  return nodes;
}

struct Side {
  const Graph& whole;
  const Nodes& varying;
  bool varies = false;

  bool holds(const Node& node) const { return varying.contains(&node) == varies; }

  /// The results of its operators that the other side reads.
  Values handed_over() const {
    Values values;
    for (const Node& node : whole.nodes()) {
      if (!node.op() || !holds(node)) continue;
      for (const Value value : node.outputs()) {
        const auto crosses = [&](const Use& use) {
          return use.value() == value && !whole.is_output(use) && !holds(*use.user);
        };
        if (std::ranges::any_of(node.uses(), crosses)) values.push_back(value);
      }
    }
    return values;
  }

  GraphPart copy(const Values& taken, const Values& given) const {
    GraphPart part;
    Graph& graph = *part.graph;
    std::map<Value, Value> copies;
    const auto copies_of = [&](Values values) {
      for (Value& value : values) {
        if (!copies.contains(value)) copies[value] = graph.add_constant(*value.constant());
        value = copies[value];
      }
      return values;
    };
    for (std::size_t number = 0; number < whole.inputs().size(); ++number) {
      const Value input = whole.inputs()[number];
      if (!varies && !holds(*input.node)) continue;
      part.inputs.push_back(number);
      copies[input] = graph.add_input(input.sized_type());
    }
    for (const Value value : taken) copies[value] = graph.add_input(value.sized_type());

    std::size_t rank = 0;
    for (const Node& node : whole.nodes()) {
      ++rank;
      if (!node.op() || !holds(node)) continue;
      graph.set_origins(node.origins());
      const Values results = graph.add(node.op(), copies_of(node.inputs()));
      for (const Value value : node.outputs()) copies[value] = results[value.index];
      if (results[0].node->op()) part.ranks.push_back(rank);
    }

    Values outputs;
    for (std::size_t number = 0; number < whole.outputs().size(); ++number) {
      if (!holds(*whole.outputs()[number].node)) continue;
      part.outputs.push_back(number);
      outputs.push_back(whole.outputs()[number]);
    }
    outputs.insert(outputs.end(), given.begin(), given.end());
    graph.set_outputs(copies_of(outputs));
    return part;
  }
};

}  // namespace

SplitGraph split_by_sizes(const Graph& whole) {
  const Nodes nodes = varying_nodes(whole);
  const Side fixed{whole, nodes, false};
  const Side varying{whole, nodes, true};
  const Values from_fixed = fixed.handed_over();
  const Values from_varying = varying.handed_over();
  return {fixed.copy(from_varying, from_fixed), varying.copy(from_fixed, from_varying)};
}

}  // namespace inferfuse::cpu
