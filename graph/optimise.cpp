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
    const Digest what =
        constant != nullptr ? constant->digest() : Digest{}.then(node.op()->name()).then(node.op()->attributes());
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
  pass({{"recognise-norm", recognise_norm},
        {"scale-after-matmul", scale_after_matmul},
        {"reshape-before-transpose", reshape_before_transpose},
        {"transpose-before-matmul", transpose_before_matmul},
        {"patches-to-matmul", patches_to_matmul}});
  pass({{"pad-into-conv", pad_into_conv},
        {"pointwise-before-view", pointwise_before_view},
        {"scale-into-weights", scale_into_weights},
        {"scale-before-bias", scale_before_bias},
        {"merge-biases", merge_biases}});
  pass({{"merge-shortcut", merge_shortcut}, {"merge-sibling-matmuls", merge_sibling_matmuls}});
  pass({{"merge-pointwise", merge_pointwise}, {"pointwise-before-view", pointwise_before_view}});
  pass({{"fuse-epilogue", fuse_epilogue}});
  pass({{"fuse-pool", fuse_pool}, {"fuse-attention", fuse_attention}, {"fuse-gate", fuse_gate}});
  pass({{"merge-broadcast-pointwise", merge_broadcast_pointwise}});
}

}  // namespace inferfuse
