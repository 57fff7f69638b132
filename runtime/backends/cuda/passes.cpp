#include "runtime/backends/passes.h"

#include "graph/rewriting/common_passes.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse {

Passes cuda_passes(bool has_clusters) {
  using namespace rules;
  const auto with_picks = [](std::vector<Rule> list) {
    list.insert(list.end(), {{"pick-rolled-slices", pick_rolled_slices},
                             {"pick-regrouped-rows", pick_regrouped_rows},
                             {"compose-picks", compose_picks},
                             {"slice-of-pick", slice_of_pick},
                             {"pick-from-longer-concat", pick_from_longer_concat}});
    return list;
  };
  return {
      {"attention", {{"recognise-grouped-attention", recognise_grouped_attention}, {"mirror-halves", mirror_halves}}},
      {"moves", with_picks({{"split-attention", split_attention},
                            {"split-conv-transpose", split_conv_transpose},
                            {"unroll-recurrence", has_clusters ? unroll_recurrence_beyond_cluster : unroll_recurrence},
                            {"drop-neutral-affine", drop_neutral_affine},
                            {"merge-resamplings", merge_resamplings},
                            {"rejoin-slices", rejoin_slices},
                            {"slice-of-concat", slice_of_concat}})},
      // Merging then lets all layers share the work on a mask.
      {"masks", {{"guard-into-softmax", guard_into_softmax}}, true},
      {"packed", {{"multiply-packed", multiply_packed}, {"gather-packed", gather_packed}}},
      {"tables", {{"gather-before-view", gather_before_view}}},
      // Before any are widened, so that the plans for a prompt and for a token share their weights.
      {"siblings", {{"merge-packed-siblings", merge_packed_siblings}}},
      {"widening", {{"widen-packed", widen_packed}}},
      {"integers",
       {{"drop-zero-point", drop_zero_point},
        {"dequantise-operands", dequantise_operands},
        {"drop-requantisation", drop_requantisation},
        {"pool-integers", pool_integers},
        {"move-integers", move_integers},
        {"quantise-before-concat", quantise_before_concat},
        {"quantise-table", quantise_table},
        {"rejoin-slices", rejoin_slices}}},
      {"branches", {{"quantise-before-branches", quantise_before_branches}, {"rejoin-slices", rejoin_slices}}},
      // A quantiser may have put its nodes between the steps of a shuffle or a roll.
      {"picks", with_picks({})},
      {"softmax", {{"softmax-before-reshape", softmax_before_reshape}}},
      {"sharing", {{"share-in-float16", share_in_float16}}, true},
      {"scales", {{"multiply-integers", multiply_integers}, {"sum-integers-as-floats", sum_integers_as_floats}}},
      {"sums", {{"sum-integers-exactly", sum_integers_exactly}, {"multiply-float8", multiply_float8}}, true},
      {"algebra",
       {{"drop-repeats", drop_repeats},
        {"recognise-norm", recognise_norm},
        {"split-channel-norm", split_channel_norm},
        {"unflatten-softmax", unflatten_softmax},
        {"scale-after-matmul", scale_after_matmul},
        {"dequantise-after-matmul", dequantise_after_matmul},
        {"align-scores", align_scores},
        {"align-values", align_values},
        {"reshape-before-transpose", reshape_before_transpose},
        {"transpose-before-matmul", transpose_before_matmul},
        {"patches-to-matmul", patches_to_matmul},
        {"extend-concat", extend_concat}}},
      common_passes::folding(),
      {"products",
       {{"upsampling-into-conv", upsampling_into_conv},
        {"merge-shortcut", merge_shortcut},
        {"merge-sibling-matmuls", merge_sibling_matmuls},
        {"flatten-channels-last", flatten_channels_last}}},
      {"quantisers",
       {{"merge-quantised-siblings", merge_quantised_siblings},
        {"quantise-before-split", quantise_before_split},
        {"requantise-parts-together", requantise_parts_together},
        {"invert-scales", invert_scales},
        {"sum-integer-moments", sum_integer_moments},
        {"average-integers", average_integers}}},
      common_passes::norms(),
      common_passes::pointwise(),
      common_passes::requantising(),
      {"parts",
       {{"requantise-before-concat", requantise_before_concat},
        {"merge-quantised-pointwise", merge_quantised_pointwise}}},
      {"epilogues",
       {{"gate-into-weights", gate_into_weights},
        {"pointwise-before-view", pointwise_before_view},
        {"pointwise-after-pick", pointwise_after_pick},
        {"fuse-epilogue", fuse_epilogue}}},
      {"layers",
       {{"fuse-pool", fuse_pool},
        {"fuse-attention", fuse_attention},
        {"fuse-gate", fuse_gate},
        {"fuse-expansion", fuse_expansion},
        {"widen-expansion", widen_expansion},
        {"fuse-products", fuse_products},
        {"pair-products", pair_products}}},
      {"moments",
       {{"standardise-in-product", standardise_in_product},
        {"emit-moments", emit_moments},
        {"emit-statistics", emit_statistics}}},
      {"broadcasts", {{"merge-broadcast-pointwise", merge_broadcast_pointwise}}},
      {"spans", {{"span-keys", span_keys}}, true},
      {"gates", {{"fuse-row-pieces", fuse_row_pieces}}},
      {"prologues", {{"fuse-prologue", fuse_prologue}, {"fuse-image-prologue", fuse_image_prologue}}},
      {"launches", {{"quantise-beside-norm", quantise_beside_norm}, {"share-launch", share_launch}}},
      {"pieces", {{"fuse-row-pieces", fuse_row_pieces}}},
  };
}

}  // namespace inferfuse
