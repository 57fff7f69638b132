#include <fmt/core.h>

#include <map>

#include "graph/ir/graph.h"

namespace inferfuse {

std::string to_string(const Graph& graph) {
  std::map<Value, std::size_t> numbers;
  const auto list = [&](const Values& values) {
    std::string text;
    for (const Value value : values) {
      text += fmt::format("{}%{}", text.empty() ? "" : ", ", numbers.try_emplace(value, numbers.size()).first->second);
    }
    return text;
  };

  std::string text;
  for (const Node& node : graph.nodes()) {
    text += list(node.outputs()) + " = ";
    if (node.op()) {
      text += fmt::format("{}{{{}}}({})", node.op()->name(), node.op()->attributes(), list(node.inputs()));
    } else {
      const Constant* constant = node.output().constant();
      text += constant != nullptr ? "constant " + constant->digest().hex() : "input";
    }
    text += " :";
    for (const SizedType& type : node.sized_types()) text += ' ' + to_string(type);
    text += '\n';
  }
  return text + "return " + list(graph.outputs()) + '\n';
}

}  // namespace inferfuse
