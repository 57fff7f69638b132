#include "graph/optimise.h"

#include <initializer_list>
#include <map>

#include "graph/rules/rules.h"

namespace inferfuse {
namespace {

/// Makes nodes that apply the same operator to the same values one node, and likewise equal constants.
void merge_common_nodes(Graph& graph) {
  std::map<std::pair<Digest, Values>, Node*> seen;
  for (Node& node : graph.nodes()) {
    const Constant* constant = node.output().constant();
    if (constant == nullptr && !node.op()) continue;
    const Digest what = constant != nullptr ? constant->digest() : Digest{}.then(node.op()->name()).then(node.op()->attributes());
    Node* first = seen.try_emplace({what, node.inputs()}, &node).first->second;
    if (first == &node) continue;
    first->add_origins(node.origins());
    for (const Value output : node.outputs()) graph.replace_uses(output, first->output(output.index));
  }
  graph.erase_unused();
}

}  // namespace

void optimise(Graph& graph, const RewriteOptions& options) {
  using namespace rules;
  const auto pass = [&](std::initializer_list<Rule> list) { rewrite(graph, list, options); };
  graph.erase_unused();
  if (options.fuse) merge_common_nodes(graph);

  // Algebra comes first, while each pointwise node is still one primitive.
  pass({{"pad-into-conv", pad_into_conv},
        {"pointwise-before-view", pointwise_before_view},
        {"scale-into-weights", scale_into_weights},
        {"scale-before-bias", scale_before_bias},
        {"merge-biases", merge_biases}});
  pass({{"merge-shortcut", merge_shortcut}});
  pass({{"merge-pointwise", merge_pointwise}, {"pointwise-before-view", pointwise_before_view}});
  pass({{"fuse-epilogue", fuse_epilogue}});
  pass({{"merge-broadcast-pointwise", merge_broadcast_pointwise}, {"fuse-pool", fuse_pool}});
}

}  // namespace inferfuse
