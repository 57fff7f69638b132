#include "importers/onnx/appended_lists.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

namespace inferfuse::importer {
namespace {

bool is_a(const OnnxNode* node, std::string_view type) {
  return node != nullptr && node->domain.empty() && node->type == type;
}

const OnnxGraph* graph_in(const Attribute& attribute) {
  const auto* graph = std::get_if<std::shared_ptr<const OnnxGraph>>(&attribute);
  return graph != nullptr ? graph->get() : nullptr;
}

/// Which node of a graph makes each value, and which read it.
class Wiring {
 public:
  explicit Wiring(const OnnxGraph& graph) {
    for (const OnnxNode& node : graph.nodes) {
      for (const std::string& input : node.inputs) users_[input].push_back(&node);
      for (const std::string& output : node.outputs) makers_[output] = &node;
      for (const auto& [name, attribute] : node.attributes) {
        const OnnxGraph* subgraph = graph_in(attribute);
        if (subgraph == nullptr) continue;
        for (const std::string& capture : subgraph->captures) users_[capture].push_back(&node);
      }
    }
    for (const Declaration& output : graph.outputs) users_[output.tensor.name].push_back(nullptr);
  }

  const OnnxNode* maker(std::string_view value) const {
    const auto found = makers_.find(value);
    return found != makers_.end() ? found->second : nullptr;
  }

  /// A null user stands for the graph's outputs.
  const std::vector<const OnnxNode*>& users(std::string_view value) { return users_[value]; }

  const OnnxNode* only_user(std::string_view value) { return users(value).size() == 1 ? users(value)[0] : nullptr; }

 private:
  std::unordered_map<std::string_view, const OnnxNode*> makers_;
  std::unordered_map<std::string_view, std::vector<const OnnxNode*>> users_;
};

/// The node that makes `after` by appending to `before`, if nothing else in the body sees either.
const OnnxNode* match_append(Wiring& body, const std::string& before, const std::string& after) {
  const OnnxNode* append = body.only_user(before);
  const bool matches = is_a(append, "SequenceInsert") && append->inputs.size() == 2 && append->inputs[0] == before &&
                       append == body.maker(after) && body.users(after).size() == 1;
  return matches ? append : nullptr;
}

/// Its attributes will be read inside the loop, where a function's references mean nothing.
bool is_plain_join(const OnnxNode* node) {
  const auto is_number = [](const auto& entry) { return std::holds_alternative<std::int64_t>(entry.second); };
  return is_a(node, "ConcatFromSequence") && std::ranges::all_of(node->attributes, is_number);
}

}  // namespace

std::vector<AppendedList> find_appended_lists(const OnnxGraph& graph) {
  std::vector<AppendedList> lists;
  if (std::ranges::none_of(graph.nodes, [](const OnnxNode& node) { return is_plain_join(&node); })) return lists;
  Wiring outer(graph);
  for (const OnnxNode& loop : graph.nodes) {
    const auto entry = loop.attributes.find("body");
    const OnnxGraph* body = is_a(&loop, "Loop") && entry != loop.attributes.end() ? graph_in(entry->second) : nullptr;
    if (body == nullptr || body->inputs.size() != loop.inputs.size() || body->outputs.size() + 1 < loop.inputs.size())
      continue;
    Wiring inner(*body);
    // The state follows a count and a condition among the inputs, and a condition among the body's outputs.
    for (std::size_t state = 0; state < loop.outputs.size() && state + 2 < loop.inputs.size(); ++state) {
      const OnnxNode* join = loop.outputs[state].empty() ? nullptr : outer.only_user(loop.outputs[state]);
      if (!is_plain_join(join) || !is_a(outer.maker(loop.inputs[state + 2]), "SequenceEmpty")) continue;
      const OnnxNode* append =
          match_append(inner, body->inputs[state + 2].tensor.name, body->outputs[state + 1].tensor.name);
      if (append != nullptr) lists.push_back({&loop, state + 1, append, join});
    }
  }
  return lists;
}

}  // namespace inferfuse::importer
