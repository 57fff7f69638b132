#include "graph/rewriting/rewrite.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/operators/views.h"
#include "graph/support/fail.h"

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

/// The origins of the nodes that the patch would make dead.
Origins removed_origins(const Patch& patch) {
  std::set<int> origins;
  std::map<const Node*, std::size_t> lost_uses;
  std::vector<const Node*> dead;
  const auto lose_use = [&](const Node* node) {
    const bool gains_uses = std::ranges::any_of(patch, [&](const auto& pair) { return pair.second.node == node; });
    if (++lost_uses[node] == node->uses().size() && node->op() && !gains_uses) dead.push_back(node);
  };
  const auto is_replaced = [&](Value value) { return std::ranges::count(patch, value, &Patch::value_type::first) > 0; };
  for (const auto& [old, replacement] : patch) {
    for (const Use& use : old.node->uses()) {
      if (use.value() == old) lose_use(old.node);
    }
  }
  while (!dead.empty()) {
    const Node& node = *dead.back();
    dead.pop_back();
    origins.insert(node.origins().begin(), node.origins().end());
    for (const Value input : node.inputs()) {
      if (!is_replaced(input)) lose_use(input.node);
    }
  }
  return {origins.begin(), origins.end()};
}

void commit(Graph& graph, const Patch& patch) {
  // Erasing a node erases only earlier ones, and a patch lists its old values in order.
  std::vector<Node*> replaced;
  for (const auto& [old, replacement] : patch) {
    graph.replace_uses(old, replacement);
    if (std::ranges::find(replaced, old.node) == replaced.end()) replaced.push_back(old.node);
  }
  for (Node* node : replaced) graph.erase_if_unused(*node);
}

/// Erases those of the `added` nodes that the patch has no use for.
void erase_leftovers(Graph& graph, std::vector<Node*>& added, const Patch& patch) {
  std::erase_if(added, [&](Node* node) {
    const bool replaces = std::ranges::any_of(patch, [&](const auto& pair) { return pair.second.node == node; });
    if (replaces || !node->uses().empty()) return false;
    graph.erase(*node);
    return true;
  });
}

/// The new nodes that compute get the origins of the old ones, unless the rule has given them some. A view may move on
/// and a constant may be shared, and they would take those to the work of other kernels.
void hand_on_origins(const std::vector<Node*>& added, const Origins& origins, const Node& root) {
  const auto computes = [](const Node* node) { return node->op() && node->as<View>() == nullptr; };
  const bool any_computes = std::ranges::any_of(added, computes);
  for (Node* node : added) {
    if (node->op() && node->origins().empty())
      node->add_origins(any_computes && !computes(node) ? root.origins() : origins);
  }
}

/// Returns the nodes that the rule left in the graph, last first, or nothing if it did not match.
std::optional<std::vector<Node*>> try_rule(Graph& graph, const Rule& rule, Node& root, const RewriteOptions& options) {
  const std::int64_t first_serial = graph.next_serial();
  graph.insert_before(&root);
  const Patch patch = rule.apply({root, options});
  std::vector<Node*> added = added_nodes(graph, root, first_serial);
  erase_leftovers(graph, added, patch);
  if (patch.empty()) return std::nullopt;

  const Origins origins = removed_origins(patch);
  if (options.allows && !options.allows(rule.name, origins)) {
    erase_leftovers(graph, added, {});
    return std::nullopt;
  }
  if (overlap(origins, options.keep_float32)) {
    erase_leftovers(graph, added, {});
    RewriteOptions within_layer = options;
    within_layer.has_kernel = [](const Graph&) { return false; };
    within_layer.keep_float32.clear();
    return try_rule(graph, rule, root, within_layer);
  }

  if (options.trace) options.trace(rule.name, origins, patch);
  hand_on_origins(added, origins, root);
  commit(graph, patch);
  return added;
}

}  // namespace

bool overlap(const Origins& a, const Origins& b) {
  return std::ranges::any_of(a, [&](int origin) { return std::ranges::binary_search(b, origin); });
}

bool Site::may_join(const Node& node) const {
  // Each rewrite copies the origins, so folding an endless chain into one node would take quadratic time.
  constexpr std::size_t max_origins = 512;
  return node.op() && node.origins().size() < max_origins && (options.fuse || node.origins() == root.origins());
}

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
