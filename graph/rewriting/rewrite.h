// Rewrite rules and their driver. A rule looks at one node and says what replaces what; the driver does the
// rewiring, the clean-up and the checking.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/ir/graph.h"

namespace inferfuse {

/// Pairs of an old value and its replacement, with the old values in the graph's order. A rule that does not match
/// returns none. One that replaces more than the root must do so with new nodes.
using Patch = std::vector<std::pair<Value, Value>>;

struct RewriteOptions {
  /// If false, rules only join the nodes that one imported node was lowered to.
  bool fuse = true;
  /// Whether the back end has one kernel for this body of a Fused node. Only fusions across layers ask.
  std::function<bool(const Graph& body)> has_kernel = [](const Graph&) { return false; };
  /// Told of each rewrite just before it is applied, with the origins of the nodes that it removes.
  std::function<void(std::string_view rule, const Origins& origins, const Patch& patch)> trace;
  /// May forbid a rewrite that would remove nodes of these origins.
  std::function<bool(std::string_view rule, const Origins& origins)> allows;
  /// Shown the graph after each of optimise's passes.
  std::function<void(std::string_view pass, const Graph& graph)> after_pass;
  /// Work that must not be narrowed. It is left out of fusions across layers, whose kernels may need narrow types.
  Origins keep_float32;
};

/// Whether two lists of origins have one in common.
bool overlap(const Origins& a, const Origins& b);

/// What a rule sees. Nodes that it adds go just before `root`.
struct Site {
  Node& root;
  const RewriteOptions& options;

  /// The patch that replaces the root's one result.
  Patch replace_with(Value replacement) const { return {{root.output(), replacement}}; }
  /// Whether the back end has one kernel for this body of a Fused node.
  bool has_kernel(const Graph& body) const { return options.has_kernel(body); }
  /// Whether the rule may combine `node` with the root.
  bool may_join(const Node& node) const;
  /// Whether `value`'s node may be joined and has one user, so that a rewrite of that user makes it disappear.
  bool can_absorb(Value value) const;
  /// The operator of `value`'s node, if it is a T and can be absorbed.
  template <class T>
  const T* absorb(Value value) const {
    const T* op = value.node->as<T>();
    return op != nullptr && can_absorb(value) ? op : nullptr;
  }
};

struct Rule {
  std::string_view name;
  Patch (*apply)(const Site& site);
};

/// Offers each node, first to last, to each rule. The nodes that a rewrite adds are offered too.
void rewrite(Graph& graph, std::span<const Rule> rules, const RewriteOptions& options);

}  // namespace inferfuse
