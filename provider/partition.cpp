#include "provider/partition.h"

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>

namespace inferfuse::provider {
namespace {

/// A group becomes an ONNX model in memory, which cannot exceed 2 GiB.
constexpr std::size_t max_weight_bytes = std::size_t{1900} << 20;

using Weights = std::map<std::string, std::size_t>;

void add_weight(Ort::ConstValueInfo initializer, Weights& weights) {
  Ort::ConstValue value{nullptr};
  Ort::ThrowOnError(initializer.GetInitializer(value));
  weights[initializer.GetName()] = value.GetTensorSizeInBytes();
}

void add_weights(Ort::ConstNode node, Weights& weights) {
  for (const Ort::ConstValueInfo& operand : operands_of(node)) {
    if (operand.IsConstantInitializer()) add_weight(operand, weights);
  }
  for (const auto& [name, body] : node.GetSubgraphs()) {
    for (const Ort::ConstNode& inner : body.GetNodes()) add_weights(inner, weights);
  }
}

/// The bytes of those that `held` lacks.
std::size_t new_bytes(const Weights& weights, const Weights& held) {
  std::size_t total = 0;
  for (const auto& [name, bytes] : weights) total += held.contains(name) ? 0 : bytes;
  return total;
}

/// A model needs an output, so a group may not end in work that nothing uses.
bool is_used(Ort::ConstNode node) {
  return std::ranges::any_of(node.GetOutputs(), [](Ort::ConstValueInfo output) {
    return output != nullptr && (output.IsGraphOutput() || !output.GetConsumers().empty());
  });
}

struct Group {
  Nodes nodes;
  Weights weights;
  std::size_t bytes = 0;
};

}  // namespace

// Ours and ONNX Runtime's nodes run in rounds, first theirs and then ours. Each node joins the earliest round that has
// its operands.
std::vector<Nodes> partition(const Nodes& nodes, const std::function<bool(Ort::ConstNode)>& is_supported) {
  struct Origin {
    int round = 0;
    bool is_ours = false;
  };
  std::unordered_map<std::string, Origin> origins;
  std::map<int, Group> open;
  std::vector<Nodes> groups;
  for (const Ort::ConstNode& node : nodes) {
    Weights weights;
    Origin own{.is_ours = is_used(node) && is_supported(node)};
    if (own.is_ours) add_weights(node, weights);
    own.is_ours = own.is_ours && new_bytes(weights, {}) <= max_weight_bytes;
    for (const Ort::ConstValueInfo& operand : operands_of(node)) {
      const Origin origin = origins[operand.GetName()];
      own.round = std::max(own.round, origin.round + (origin.is_ours && !own.is_ours ? 1 : 0));
    }
    for (const Ort::ConstValueInfo& result : node.GetOutputs()) {
      if (result != nullptr) origins[result.GetName()] = own;
    }
    if (!own.is_ours) continue;

    Group& group = open[own.round];
    if (group.bytes + new_bytes(weights, group.weights) > max_weight_bytes)
      groups.push_back(std::exchange(group, {}).nodes);
    group.bytes += new_bytes(weights, group.weights);
    group.weights.merge(weights);
    group.nodes.push_back(node);
  }
  for (auto& [round, group] : open) groups.push_back(std::move(group.nodes));
  return groups;
}

}  // namespace inferfuse::provider
