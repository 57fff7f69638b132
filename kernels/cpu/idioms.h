#pragma once

#include <optional>

#include "kernels/cpu/routines.h"

namespace inferfuse::cpu {

struct IdiomMatch {
  Idiom idiom;
  /// The steps that are its arguments.
  std::vector<int> arguments;
};

/// The longest idiom whose last step is `steps[number]`.
std::optional<IdiomMatch> match_idiom(const std::vector<Step>& steps, int number);

}  // namespace inferfuse::cpu
