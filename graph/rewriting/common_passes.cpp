#include "graph/rewriting/common_passes.h"

#include "graph/rewriting/rules/rules.h"

namespace inferfuse::common_passes {

using namespace rules;

Pass folding() {
  return {"folding",
          {{"pad-into-conv", pad_into_conv},
           {"pointwise-before-view", pointwise_before_view},
           {"merge-reshapes", merge_reshapes},
           {"scale-into-weights", scale_into_weights},
           {"scale-before-bias", scale_before_bias},
           {"merge-biases", merge_biases}}};
}

Pass norms() {
  return {"norms",
          {{"affine-into-weights", affine_into_weights},
           {"pointwise-before-view", pointwise_before_view},
           {"merge-biases", merge_biases}}};
}

Pass pointwise() {
  return {"pointwise",
          {{"merge-pointwise", merge_pointwise},
           {"dequantise-in-users", dequantise_in_users},
           {"pointwise-before-view", pointwise_before_view},
           {"slice-before-work", slice_before_work},
           {"dequantise-in-reduction", dequantise_in_reduction}}};
}

Pass requantising() {
  // Branches that meet again behind a quantiser, as in GELU's tanh form, only now leave their source with one user.
  return {"requantising",
          {{"merge-quantised-pointwise", merge_quantised_pointwise},
           {"merge-pointwise", merge_pointwise},
           {"pointwise-before-view", pointwise_before_view}}};
}

}  // namespace inferfuse::common_passes
