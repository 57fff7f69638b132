#include "runtime/backends/passes.h"

#include "graph/rewriting/common_passes.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse {

Passes cuda_passes() {
  using namespace rules;
  return {
      {"attention", {{"recognise-grouped-attention", recognise_grouped_attention}, {"mirror-halves", mirror_halves}}},
      {"moves",
       {{"split-attention", split_attention},
        {"split-conv-transpose", split_conv_transpose},
        {"unroll-recurrence", unroll_recurrence},
        {"drop-neutral-affine", drop_neutral_affine},
        {"merge-resamplings", merge_resamplings},
        {"rejoin-slices", rejoin_slices},
        {"pick-rolled-slices", pick_rolled_slices},
        {"pick-regrouped-rows", pick_regrouped_rows},
        {"compose-picks", compose_picks},
        {"slice-of-pick", slice_of_pick},
        {"pick-from-longer-concat", pick_from_longer_concat}}},
      // Merging then lets all layers share the work on a mask.
      {"masks", {{"guard-into-softmax", guard_into_softmax}}, true},
      {"packed", {{"multiply-packed", multiply_packed}, {"gather-packed", gather_packed}}},
      {"widening", {{"widen-packed", widen_packed}}},
      {"integers",
       {{"drop-zero-point", drop_zero_point},
        {"drop-requantisation", drop_requantisation},
        {"pool-integers", pool_integers},
        {"move-integers", move_integers},
        {"quantise-before-concat", quantise_before_concat},
        {"rejoin-slices", rejoin_slices}}},
      {"sharing", {{"share-in-float16", share_in_float16}}, true},
      {"scales", {{"multiply-integers", multiply_integers}, {"sum-integers-as-floats", sum_integers_as_floats}}},
      {"sums", {{"sum-integers-exactly", sum_integers_exactly}}},
      {"algebra",
       {{"drop-repeats", drop_repeats},
        {"recognise-norm", recognise_norm},
        {"split-channel-norm", split_channel_norm},
        {"scale-after-matmul", scale_after_matmul},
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
      common_passes::norms(),
      common_passes::pointwise(),
      common_passes::requantising(),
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
        {"fuse-products", fuse_products}}},
      {"moments", {{"standardise-in-product", standardise_in_product}, {"emit-moments", emit_moments}}},
      common_passes::broadcasts(),
  };
}

}  // namespace inferfuse
