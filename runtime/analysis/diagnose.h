#pragma once

#include "inferfuse/analysis.h"
#include "runtime/analysis/subject.h"

namespace inferfuse {

/// Checks each rewrite, and then each launch, against the reference on the subject's inputs, and returns the first
/// whose error is above the tolerance. It holds all of a stage's tensors in host memory.
/// However tight the tolerance, no step is blamed for an error of up to `rounding`.
std::optional<Divergence> diagnose(const Subject& subject, double tolerance, double rounding);

}  // namespace inferfuse
