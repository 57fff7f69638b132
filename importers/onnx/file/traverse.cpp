#include "importers/onnx/file/traverse.h"

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

namespace inferfuse::importer {
namespace {

void visit_body(NodeProtos& nodes, onnx::GraphProto* graph,
                const std::function<void(NodeProtos&, onnx::GraphProto*)>& visit) {
  visit(nodes, graph);
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) visit_body(*attribute.mutable_g()->mutable_node(), attribute.mutable_g(), visit);
    }
  }
}

/// With the names that its subgraphs define themselves, which no enclosing graph may have.
void add_names_used(const onnx::NodeProto& node, std::vector<std::string>& names) {
  names.insert(names.end(), node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    for (const onnx::NodeProto& inner : attribute.g().node()) add_names_used(inner, names);
    for (const onnx::ValueInfoProto& output : attribute.g().output()) names.push_back(output.name());
  }
}

/// A depth-first search through the producers of values.
class Ancestors {
 public:
  explicit Ancestors(const NodeProtos& all) : all_(all) {
    for (int position = 0; position < all.size(); ++position) {
      for (const std::string& output : all[position].output()) producers_[output] = position;
    }
    producers_.erase("");
  }

  /// Adds the node that gives `value` to `order`, after those that it needs.
  void visit(const std::string& value) {
    // Each entry is a node, and the values that it still waits for.
    std::vector<std::pair<int, std::vector<std::string>>> path{{-1, {value}}};
    while (path.size() > 1 || !path.back().second.empty()) {
      auto& [position, awaited] = path.back();
      if (awaited.empty()) {
        order.push_back(position);
        path.pop_back();
        continue;
      }
      const auto producer = producers_.find(*values.insert(awaited.back()).first);
      awaited.pop_back();
      if (producer != producers_.end() && nodes.insert(producer->second).second)
        add_names_used(all_[producer->second], path.emplace_back(producer->second, 0).second);
    }
  }

  std::vector<int> order;
  std::unordered_set<int> nodes;
  std::unordered_set<std::string> values;

 private:
  const NodeProtos& all_;
  std::unordered_map<std::string, int> producers_;
};

template <class Proto, class Predicate>
void erase_where(google::protobuf::RepeatedPtrField<Proto>& items, const Predicate& predicate) {
  items.erase(std::remove_if(items.begin(), items.end(), predicate), items.end());
}

}  // namespace

void for_each_body(onnx::ModelProto& model, const std::function<void(NodeProtos&, onnx::GraphProto*)>& visit) {
  visit_body(*model.mutable_graph()->mutable_node(), model.mutable_graph(), visit);
  for (onnx::FunctionProto& function : *model.mutable_functions()) visit_body(*function.mutable_node(), nullptr, visit);
}

void for_each_tensor(onnx::ModelProto& model, const std::function<void(onnx::TensorProto&)>& visit) {
  const auto visit_sparse = [&](onnx::SparseTensorProto& sparse) {
    visit(*sparse.mutable_values());
    visit(*sparse.mutable_indices());
  };
  for_each_body(model, [&](NodeProtos& nodes, onnx::GraphProto* graph) {
    if (graph != nullptr) {
      std::ranges::for_each(*graph->mutable_initializer(), visit);
      std::ranges::for_each(*graph->mutable_sparse_initializer(), visit_sparse);
    }
    for (onnx::NodeProto& node : nodes) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) visit(*attribute.mutable_t());
        if (attribute.has_sparse_tensor()) visit_sparse(*attribute.mutable_sparse_tensor());
      }
    }
  });
}

void sort_and_prune(onnx::GraphProto& graph) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) sort_and_prune(*attribute.mutable_g());
    }
  }
  Ancestors needed(graph.node());
  for (const onnx::ValueInfoProto& output : graph.output()) needed.visit(output.name());
  // Starting from each node in turn keeps the file's order wherever it is valid.
  Ancestors sorted(graph.node());
  for (int position = 0; position < graph.node_size(); ++position) {
    if (!needed.nodes.contains(position)) continue;
    for (const std::string& output : graph.node(position).output()) sorted.visit(output);
  }
  NodeProtos nodes;
  for (const int position : sorted.order) *nodes.Add() = std::move(*graph.mutable_node(position));
  graph.mutable_node()->Swap(&nodes);

  std::unordered_set<std::string> dropped;
  for (const onnx::TensorProto& initializer : graph.initializer()) {
    if (!needed.values.contains(initializer.name())) dropped.insert(initializer.name());
  }
  const auto is_dropped = [&](const auto& item) { return dropped.contains(item.name()); };
  erase_where(*graph.mutable_initializer(), is_dropped);
  erase_where(*graph.mutable_input(), is_dropped);
  erase_where(*graph.mutable_value_info(), [&](const auto& info) { return !needed.values.contains(info.name()); });
}

FreshNames::FreshNames(onnx::ModelProto& model) {
  for_each_body(model, [&](const NodeProtos& nodes, const onnx::GraphProto* graph) {
    for (const onnx::NodeProto& node : nodes) {
      taken_.insert(node.name());
      taken_.insert(node.input().begin(), node.input().end());
      taken_.insert(node.output().begin(), node.output().end());
    }
    if (graph == nullptr) return;
    for (const onnx::ValueInfoProto& input : graph->input()) taken_.insert(input.name());
    for (const onnx::TensorProto& initializer : graph->initializer()) taken_.insert(initializer.name());
  });
}

std::string FreshNames::take(const std::string& wanted) {
  std::string name = wanted;
  for (std::size_t number = taken_.size(); !taken_.insert(name).second; ++number)
    name = wanted + '_' + std::to_string(number);
  return name;
}

}  // namespace inferfuse::importer
