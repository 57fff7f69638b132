#pragma once

#include <string>
#include <string_view>

#include "kernels/cuda/codegen/body.h"

namespace inferfuse::cuda {

struct FormulaCode {
  /// The last has the formula's name, and a function `apply(result, operands...)`.
  std::string structs;
  /// If not empty, that function reads the ByteTable NAMETable, and these are all its arguments but the last.
  std::string table;
};

/// The epilogue's expression as device code.
FormulaCode formula_code(std::string_view name, const Epilogue& epilogue, const Target& target);

}  // namespace inferfuse::cuda
