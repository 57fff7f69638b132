#include "graph/optimise.h"

#include <algorithm>
#include <map>

#include "graph/rules/rules.h"

namespace inferfuse {
namespace {

constexpr std::string_view merge_common = "merge-common-nodes";

struct Pass {
  std::string_view name;
  std::vector<Rule> rules;
  bool then_merges = false;
};

/// The first few count on each pointwise node still being one primitive.
std::vector<Pass> passes() {
  using namespace rules;
  return {
      // Merging then lets all layers share the search for a mask's hidden rows.
      {"masks", {{"guard-after-attention", guard_after_attention}}, true},
      {"integers",
       {{"drop-zero-point", drop_zero_point},
        {"drop-requantisation", drop_requantisation},
        {"pool-integers", pool_integers},
        {"multiply-integers", multiply_integers},
        {"sum-integers-as-floats", sum_integers_as_floats}}},
      {"sums", {{"sum-integers-exactly", sum_integers_exactly}}},
      {"algebra",
       {{"drop-repeats", drop_repeats},
        {"recognise-norm", recognise_norm},
        {"scale-after-matmul", scale_after_matmul},
        {"align-scores", align_scores},
        {"align-values", align_values},
        {"reshape-before-transpose", reshape_before_transpose},
        {"transpose-before-matmul", transpose_before_matmul},
        {"patches-to-matmul", patches_to_matmul},
        {"extend-concat", extend_concat}}},
      {"folding",
       {{"pad-into-conv", pad_into_conv},
        {"pointwise-before-view", pointwise_before_view},
        {"scale-into-weights", scale_into_weights},
        {"scale-before-bias", scale_before_bias},
        {"merge-biases", merge_biases}}},
      {"products",
       {{"merge-shortcut", merge_shortcut},
        {"merge-sibling-matmuls", merge_sibling_matmuls},
        {"flatten-channels-last", flatten_channels_last}}},
      {"norms",
       {{"affine-into-weights", affine_into_weights},
        {"pointwise-before-view", pointwise_before_view},
        {"merge-biases", merge_biases}}},
      {"pointwise",
       {{"merge-pointwise", merge_pointwise},
        {"pointwise-before-view", pointwise_before_view},
        {"slice-before-work", slice_before_work},
        {"dequantise-in-reduction", dequantise_in_reduction}}},
      {"requantising", {{"merge-quantised-pointwise", merge_quantised_pointwise}}},
      {"epilogues",
       {{"gate-into-weights", gate_into_weights},
        {"pointwise-before-view", pointwise_before_view},
        {"fuse-epilogue", fuse_epilogue}}},
      {"layers",
       {{"fuse-pool", fuse_pool},
        {"fuse-attention", fuse_attention},
        {"fuse-gate", fuse_gate},
        {"fuse-expansion", fuse_expansion},
        {"fuse-products", fuse_products}}},
      {"moments", {{"standardise-in-product", standardise_in_product}, {"emit-moments", emit_moments}}},
      {"broadcasts", {{"merge-broadcast-pointwise", merge_broadcast_pointwise}}},
  };
}

/// Makes nodes that apply the same operator to the same values one node, and likewise equal constants.
void merge_common_nodes(Graph& graph, const RewriteOptions& options) {
  std::map<std::pair<Digest, Values>, Node*> seen;
  for (Node& node : graph.nodes()) {
    const Constant* constant = node.output().constant();
    if (constant == nullptr && !node.op()) continue;
    const Digest what =
        constant != nullptr ? constant->digest() : Digest{}.then(node.op()->name()).then(node.op()->attributes());
    Node* first = seen.try_emplace({what, node.inputs()}, &node).first->second;
    if (first == &node || (options.allows && !options.allows(merge_common, node.origins()))) continue;
    first->add_origins(node.origins());
    for (const Value output : node.outputs()) graph.replace_uses(output, first->output(output.index));
  }
  graph.erase_unused();
}

}  // namespace

void optimise(Graph& graph, const RewriteOptions& options) {
  graph.erase_unused();
  for (const Pass& pass : passes()) {
    rewrite(graph, pass.rules, options);
    if (options.fuse && pass.then_merges) merge_common_nodes(graph, options);
    if (options.after_pass) options.after_pass(pass.name, graph);
  }
}

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  for (const Pass& pass : passes()) names.push_back(pass.name);
  return names;
}

std::vector<std::string_view> rule_names() {
  std::vector<std::string_view> names{merge_common};
  for (const Pass& pass : passes()) {
    for (const Rule& rule : pass.rules) {
      if (std::ranges::count(names, rule.name) == 0) names.push_back(rule.name);
    }
  }
  return names;
}

}  // namespace inferfuse
