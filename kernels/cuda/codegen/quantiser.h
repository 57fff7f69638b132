// The short ways in which a formula quantises, and widens what it has quantised.
#pragma once

#include <optional>
#include <string>

#include "kernels/cuda/codegen/body.h"

namespace inferfuse::cuda {

/// `clamp(round(source * factor), low, high) + zero`, in 8 bits. Rounding keeps the order of numbers, so the bounds of
/// an activation or of an earlier quantiser are folded into these.
struct Quantiser {
  DataType type;
  /// As code.
  std::string source;
  double factor;
  int low;
  int high;
  int zero;

  /// Code for the float that round_to_bytes() turns into the result.
  std::string unrounded() const;
};

std::optional<Quantiser> match_quantiser(const Step& step, const Epilogue& epilogue);

/// The short way to a step that quantises, or that takes 8 bits to float32 and subtracts a zero point.
std::optional<std::string> requantising_code(const Step& step, const Epilogue& epilogue);

}  // namespace inferfuse::cuda
