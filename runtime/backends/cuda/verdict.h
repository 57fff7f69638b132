#pragma once

#include <optional>
#include <string>

#include "kernels/cuda/kernel.h"

namespace inferfuse::cuda {

/// What the tuner chose for a task. The cache and engines keep it as text, with a line for each member.
struct Verdict {
  /// The kernel's; empty if nothing was chosen.
  std::string name;
  /// For a library's kernel, the best of ours.
  std::string stand_in;
  /// That of our kernel, if both ways were timed.
  std::optional<Release> release;

  std::string text() const;
  /// Lines that are missing leave their members empty.
  static Verdict from_text(const std::string& text);
};

}  // namespace inferfuse::cuda
