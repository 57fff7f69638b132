#pragma once

#include <functional>

#include "kernels/cpu/routines.h"

namespace inferfuse::cpu {

/// The first steps of an epilogue, as far as they are a Finish: a bias, a residual sum and a clamp, each optional.
struct Head {
  enum class Role : std::uint8_t { none, bias, addend };

  /// Operand numbers, or -1.
  int bias = -1;
  int addend = -1;
  float low = -infinity;
  float high = infinity;
  /// The step whose value they leave.
  int step = -1;
};

/// Follows the uses of operand `result`. `role_of` tells what another operand can be, given how it lies in memory.
Head find_head(const Expression& expression, int result, const std::function<Head::Role(int operand)>& role_of);

}  // namespace inferfuse::cpu
