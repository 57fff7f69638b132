#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/routines.h"

namespace inferfuse::cpu {

/// Steps that `Routines::quantise` computes in one loop.
struct QuantiserMatch {
  Quantiser quantiser;
  /// The steps that are `x`, `a` and `b`. A factor or a term that is missing is -1.
  std::array<int, 3> arguments;
};

/// Matches a quantiser with one scale that ends at `steps[number]`, or is undone there, and as much as fits of what
/// comes before it. Casts that change nothing must have been taken out, and so must zero points of 0 after it.
std::optional<QuantiserMatch> match_quantiser(const std::vector<Step>& steps, int number);

}  // namespace inferfuse::cpu
