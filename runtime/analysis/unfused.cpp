#include "runtime/analysis/unfused.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "graph/operators/fused.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"

namespace inferfuse {
namespace {

/// Why nothing may take the place of `value`, if that is so.
std::string other_uses(Value value, const Node& reader, const OnnxModel& onnx) {
  std::set<int> others;
  for (const Use& use : value.node->uses()) {
    if (value.graph().is_output(use)) return "is also a graph output";
    if (use.user != &reader && !use.user->origins().empty()) others.insert(use.user->origins().front());
  }
  if (others.empty()) return {};
  // One ONNX node, such as a GRU, may have become many steps.
  if (std::ranges::includes(value.node->origins(), others)) return "is read by several of that node's own steps";
  return fmt::format("is also read by {}{}", onnx.node_name(*others.begin()),
                     others.size() > 1 ? fmt::format(" and {} more", others.size() - 1) : "");
}

/// What keeps `node` from joining the kernel behind one of its inputs; empty if no kernel is.
std::string obstacle(const Node& node, Value input, const OnnxModel& onnx) {
  std::string shared = other_uses(input, node, onnx);
  const Node* view = nullptr;
  Value source = input;
  for (; source.node->as<View>() != nullptr; source = view->input(0)) {
    view = source.node;
    if (shared.empty()) shared = other_uses(view->input(0), *view, onnx);
  }
  const Node& producer = *source.node;
  if (!producer.op()) return {};

  const auto reason = [&]() -> std::string {
    if (!shared.empty()) return shared;
    if (std::ranges::none_of(node.outputs(), [&](Value result) { return result.shape() == input.shape(); }))
      return "is broadcast to a larger shape";
    if (view != nullptr) return fmt::format("arrives through a {}", view->op()->name());
    if (producer.as<Pointwise>() != nullptr) return "has a formula that is too long to merge with this one";
    const auto* fused = producer.as<Fused>();
    if (fused != nullptr && fused->body->nodes().back().as<Pointwise>() != nullptr)
      return "comes from a kernel that already has its epilogue";
    return fmt::format("comes from a {} kernel, which takes no epilogue",
                       fused != nullptr ? operator_names(*fused->body) : std::string(producer.op()->name()));
  };
  const Origins& origins = producer.origins();
  return fmt::format("the result of {} {}", origins.empty() ? "its producer" : onnx.node_name(origins.back()),
                     reason());
}

}  // namespace

std::string why_unfused(const Node& node, const Subject& subject, const Refusals& refusals) {
  if (!subject.rewrites.fuse) return "fusion is off";
  // The latest refusal is that of the rule that had the last chance.
  for (const auto& [rule, origins] : std::views::reverse(refusals)) {
    const auto was_to_join = [&, &changed = origins](Value input) { return overlap(input.node->origins(), changed); };
    if (overlap(origins, node.origins()) && std::ranges::any_of(node.inputs(), was_to_join))
      return fmt::format("the rule {} is switched off", rule);
  }
  std::string reasons;
  std::set<std::string> given;
  for (const Value input : node.inputs()) {
    const std::string reason = obstacle(node, input, subject.onnx);
    if (!reason.empty() && given.insert(reason).second) reasons += (reasons.empty() ? "" : "; ") + reason;
  }
  return reasons.empty() ? "no kernel comes before it: it reads only inputs and constants" : reasons;
}

}  // namespace inferfuse
