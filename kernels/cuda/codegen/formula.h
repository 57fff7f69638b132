#pragma once

#include <string>
#include <string_view>

#include "kernels/cuda/codegen/body.h"

namespace inferfuse::cuda {

/// The epilogue's expression as a device struct with a function `apply(result, operands...)`.
std::string formula_struct(std::string_view name, const Epilogue& epilogue, const Target& target);

}  // namespace inferfuse::cuda
