#include "runtime/backends/passes.h"

#include "graph/rewriting/common_passes.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse {

Passes cpu_passes(bool has_vnni) {
  using namespace rules;
  return {
      // First, while the nodes' serials still tell their order.
      {"extremes", {{"find-extremes", find_extremes}}},
      {"attention", {{"recognise-attention", recognise_attention}, {"mirror-halves", mirror_halves}}},
      {"moves",
       {{"split-conv-transpose", split_conv_transpose},
        {"split-pool", split_pool},
        {"resample-by-gathers", resample_by_gathers},
        {"rejoin-slices", rejoin_slices},
        {"slice-of-concat", slice_of_concat}}},
      {"packed", {{"multiply-packed", multiply_packed}, {"gather-packed", gather_packed}}},
      {"tables", {{"gather-before-view", gather_before_view}}},
      {"integers",
       {{"drop-requantisation", drop_requantisation},
        {"multiply-bytes", has_vnni ? multiply_bytes : multiply_bytes_without_vnni},
        {"skip-integer-sums", skip_integer_sums}}},
      {"sums", {{"sum-in-parts", sum_in_parts}}, true},
      {"algebra",
       {{"drop-repeats", drop_repeats},
        {"recognise-norm", recognise_norm},
        {"scale-after-matmul", ungated_scale_after_matmul},
        {"reshape-before-transpose", reshape_before_transpose},
        {"transpose-before-matmul", transpose_before_matmul},
        {"patches-to-matmul", patches_to_matmul},
        {"extend-concat", extend_concat}}},
      common_passes::folding(),
      {"products", {{"merge-shortcut", merge_shortcut}, {"merge-sibling-matmuls", merge_sibling_matmuls}}},
      common_passes::norms(),
      common_passes::pointwise(),
      common_passes::requantising(),
      {"epilogues", {{"pointwise-before-view", pointwise_before_view}, {"fuse-epilogue", fuse_epilogue}}},
      {"broadcasts", {{"merge-broadcast-pointwise", merge_narrow_broadcast_pointwise}}},
  };
}

}  // namespace inferfuse
