#pragma once

#include "runtime/analysis/subject.h"

namespace inferfuse {

/// The rewrites that the user's options forbade: each one's rule, and the origins that it would have changed.
using Refusals = std::vector<std::pair<std::string, Origins>>;

/// Why a pointwise node of an optimised graph is not part of a kernel that computes one of its inputs.
std::string why_unfused(const Node& node, const Subject& subject, const Refusals& refusals);

}  // namespace inferfuse
