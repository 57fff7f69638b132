// The passes that every back end runs as they are.
#pragma once

#include "graph/rewriting/optimise.h"

namespace inferfuse::common_passes {

/// Folds padding into convolutions, and batch norms and other scales into weights.
Pass folding();
/// Moves a norm's scale and bias into the weights that follow.
Pass norms();
/// Joins chains of pointwise nodes. The passes before it count on each pointwise node being one primitive.
Pass pointwise();
/// Joins the pointwise nodes on either side of a quantised value.
Pass requantising();

}  // namespace inferfuse::common_passes
