#include "graph/rewrite.h"

#include <algorithm>
#include <set>

#include "graph/fail.h"

namespace inferfuse {
namespace {

/// The nodes that a rule has added before `root`, last first.
std::vector<Node*> added_nodes(Graph& graph, const Node& root, std::int64_t first_serial) {
  std::vector<Node*> added;
  for (Node* node = graph.previous(root); node != nullptr && node->serial() >= first_serial;
       node = graph.previous(*node)) {
    added.push_back(node);
  }
  return added;
}

/// Applies the patch, and returns the origins of the nodes that it made dead.
Origins commit(Graph& graph, const Patch& patch) {
  // Erasing a node erases only earlier ones, and a patch lists its old values in order.
  std::vector<Node*> replaced;
  for (const auto& [old, replacement] : patch) {
    graph.replace_uses(old, replacement);
    if (std::ranges::find(replaced, old.node) == replaced.end()) replaced.push_back(old.node);
  }
  std::set<int> origins;
  for (Node* node : replaced) {
    for (const int origin : graph.erase_if_unused(*node)) origins.insert(origin);
  }
  return {origins.begin(), origins.end()};
}

/// Returns the nodes that the rule left in the graph, last first, or nothing if it did not match.
std::optional<std::vector<Node*>> try_rule(Graph& graph, const Rule& rule, Node& root, const RewriteOptions& options) {
  const std::int64_t first_serial = graph.next_serial();
  graph.insert_before(&root);
  const Patch patch = rule.apply({root, options});

  std::vector<Node*> added = added_nodes(graph, root, first_serial);
  std::erase_if(added, [&](Node* node) {
    const bool replaces = std::ranges::any_of(patch, [&](const auto& pair) { return pair.second.node == node; });
    if (replaces || !node->uses().empty()) return false;
    graph.erase(*node);
    return true;
  });
  if (patch.empty()) return std::nullopt;

  const Origins origins = commit(graph, patch);
  for (Node* node : added) node->add_origins(origins);
  if (options.trace) options.trace(rule.name, origins);
  return added;
}

}  // namespace

bool Site::may_join(const Node& node) const { return node.op() && (options.fuse || node.origins() == root.origins()); }

bool Site::can_absorb(Value value) const {
  const std::vector<Use>& uses = value.node->uses();
  return may_join(*value.node) && std::ranges::all_of(uses, [&](const Use& use) { return use.user == uses[0].user; });
}

void rewrite(Graph& graph, std::span<const Rule> rules, const RewriteOptions& options) {
  graph.erase_unused();
  graph.set_origins({});
  for (Node* node = graph.first(); node != nullptr;) {
    Node* next = graph.next(*node);
    for (const Rule& rule : node->op() ? rules : std::span<const Rule>{}) {
      const auto added = with_context([&] { return fmt::format("rule {}", rule.name); },
                                      [&] { return try_rule(graph, rule, *node, options); });
      if (!added) continue;
      if (!added->empty()) next = added->back();
      break;
    }
    node = next;
  }
  graph.insert_before(nullptr);
}

}  // namespace inferfuse
