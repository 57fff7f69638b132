#include "graph/rewriting/optimise.h"

#include <map>

#include "graph/support/checkpoint.h"

namespace inferfuse {
namespace {

/// Makes nodes that apply the same operator to the same values one node, and likewise equal constants.
void merge_common_nodes(Graph& graph, const RewriteOptions& options) {
  std::map<std::pair<Digest, Values>, Node*> seen;
  for (Node& node : graph.nodes()) {
    const Constant* constant = node.output().constant();
    if (constant == nullptr && !node.op()) continue;
    const Digest what =
        constant != nullptr ? constant->digest() : Digest{}.then(node.op()->name()).then(node.op()->attributes());
    Node* first = seen.try_emplace({what, node.inputs()}, &node).first->second;
    if (first == &node || (options.allows && !options.allows(merge_common_rule, node.origins()))) continue;
    first->add_origins(node.origins());
    for (const Value output : node.outputs()) graph.replace_uses(output, first->output(output.index));
  }
  graph.erase_unused();
}

}  // namespace

void optimise(Graph& graph, const Passes& passes, const RewriteOptions& options) {
  graph.erase_unused();
  for (const Pass& pass : passes) {
    checkpoint();
    rewrite(graph, pass.rules, options);
    if (options.fuse && pass.then_merges) merge_common_nodes(graph, options);
    if (options.after_pass) options.after_pass(pass.name, graph);
  }
}

}  // namespace inferfuse
