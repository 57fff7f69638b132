#include "runtime/backends/cpu/split_graph.h"

#include <algorithm>
#include <map>
#include <string>

namespace inferfuse::cpu {
namespace {

constexpr std::size_t fixed_group = 0;
constexpr std::size_t common_group = 1;

/// The group of each node.
using Groups = std::map<const Node*, std::size_t>;

bool varies(const Node& node) {
  const auto is_free = [](Value value) { return !value.sizes().are_constant(); };
  return (node.op() && node.op()->has_free_sizes()) || std::ranges::any_of(node.inputs(), is_free) ||
         std::ranges::any_of(node.outputs(), is_free);
}

/// A varying node that no other reads starts a group. That takes in the varying nodes that only it needs, as attention
/// does the updates of its caches. What several groups need, such as a mask, is common.
Groups group_by_readers(const Graph& whole) {
  Groups groups;
  std::size_t last_group = common_group;
  for (auto node = whole.nodes().rbegin(); node != whole.nodes().rend(); ++node) {
    std::size_t& group = groups[&*node] = fixed_group;
    if (!varies(*node)) continue;
    for (const Use& use : node->uses()) {
      const std::size_t reader = whole.is_output(use) ? fixed_group : groups.at(use.user);
      if (reader != fixed_group) group = group == fixed_group || group == reader ? reader : common_group;
    }
    if (!node->op()) group = common_group;
    if (group == fixed_group) group = ++last_group;
  }
  return groups;
}

/// Copies each group into a graph of its own.
class Splitter {
 public:
  Splitter(const Graph& whole, const Groups& groups) : whole_(whole), groups_(groups) {
    for (const Value input : whole.inputs()) crossing_of(input);
    int rank = 0;
    for (const Node& node : whole.nodes()) {
      if (node.op()) add(node, ++rank);
    }
    for (std::size_t number = 0; number < whole.outputs().size(); ++number)
      drafts_[groups.at(whole.outputs()[number].node)].part.outputs.push_back(number);
  }

  GraphPart finish(std::size_t group) {
    Draft& draft = drafts_[group];
    GraphPart& part = draft.part;
    Values outputs;
    for (const std::size_t number : part.outputs) outputs.push_back(whole_.outputs()[number]);
    for (const Value value : draft.delivered) part.delivers.push_back(crossing_of(outputs.emplace_back(value)));
    for (const Value value : draft.lent) part.lends.push_back(crossing_of(outputs.emplace_back(value)));
    part.graph->set_outputs(copies_in(draft, outputs));
    part.ranks.resize(part.graph->nodes().size());
    for (const Node& node : part.graph->nodes()) part.origins->push_back(node.origins());
    return std::move(part);
  }

  std::size_t crossing_count() const { return crossings_.size(); }

 private:
  struct Draft {
    GraphPart part;
    std::map<Value, Value> copies;
    Values delivered;
    Values lent;
  };

  Crossing crossing_of(Value value) { return crossings_.try_emplace(value, crossings_.size()).first->second; }

  Values copies_in(Draft& draft, Values values) {
    Graph& graph = *draft.part.graph;
    for (Value& value : values) {
      const auto [copy, is_new] = draft.copies.try_emplace(value);
      if (is_new && value.constant() != nullptr) {
        copy->second = graph.add_constant(*value.constant());
      } else if (is_new) {
        copy->second = graph.add_input(value.sized_type());
        draft.part.takes.push_back(crossing_of(value));
      }
      value = copy->second;
    }
    return values;
  }

  void add(const Node& node, int rank) {
    const std::size_t group = groups_.at(&node);
    Draft& draft = drafts_[group];
    Graph& graph = *draft.part.graph;
    graph.set_origins(node.origins());
    const Values results = graph.add(node.op(), copies_in(draft, node.inputs()));
    draft.part.ranks.resize(graph.nodes().size(), rank);
    for (const Value value : node.outputs()) {
      draft.copies[value] = results[value.index];
      std::size_t first_reader = SIZE_MAX;
      for (const Use& use : node.uses()) {
        if (use.value() == value && !whole_.is_output(use) && groups_.at(use.user) != group)
          first_reader = std::min(first_reader, groups_.at(use.user));
      }
      if (first_reader != SIZE_MAX) (first_reader == fixed_group ? draft.delivered : draft.lent).push_back(value);
    }
  }

  const Graph& whole_;
  const Groups& groups_;
  std::map<Value, Crossing> crossings_;
  std::map<std::size_t, Draft> drafts_;
};

/// The groups that are the same graph as some other, by kind.
std::vector<std::vector<std::size_t>> repeated_groups(const Graph& whole, const Groups& groups) {
  std::size_t last_group = common_group;
  for (const auto& [node, group] : groups) last_group = std::max(last_group, group);
  if (last_group < common_group + 2) return {};
  Splitter splitter(whole, groups);
  std::map<std::pair<std::string, std::size_t>, std::vector<std::size_t>> by_graph;
  for (std::size_t group = last_group; group > common_group; --group) {
    const GraphPart part = splitter.finish(group);
    by_graph[{to_string(*part.graph), part.outputs.size()}].push_back(group);
  }
  std::vector<std::vector<std::size_t>> kinds;
  for (auto& [graph, alike] : by_graph) {
    if (alike.size() > 1) kinds.push_back(std::move(alike));
  }
  return kinds;
}

}  // namespace

SplitGraph split_by_sizes(const Graph& whole) {
  Groups groups = group_by_readers(whole);
  std::map<std::size_t, std::size_t> kind_of{{common_group, 0}};
  std::size_t kind = 0;
  for (const std::vector<std::size_t>& alike : repeated_groups(whole, groups)) {
    ++kind;
    for (const std::size_t group : alike) kind_of[group] = kind;
  }
  for (auto& [node, group] : groups) {
    if (group != fixed_group && !kind_of.contains(group)) group = common_group;
  }

  Splitter splitter(whole, groups);
  SplitGraph split{.output_count = whole.outputs().size(),
                   .last_rank = static_cast<int>(whole.nodes().size()),
                   .fixed = splitter.finish(fixed_group)};
  for (const Value input : whole.inputs()) split.inputs.push_back(input.sized_type());
  for (const auto& [group, its_kind] : kind_of) split.varying.emplace_back(splitter.finish(group)).kind = its_kind;
  split.crossing_count = splitter.crossing_count();
  return split;
}

}  // namespace inferfuse::cpu
