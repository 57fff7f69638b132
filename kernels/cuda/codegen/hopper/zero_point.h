// The host's side of device/hopper/zero_point.cuh.
#pragma once

#include <string>

#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda {

/// Why a kernel cannot start its sums from the product's zero point; empty if it can, or if there is none.
std::string objection_to_zero_point(const Node& product);

/// Defines the type `ZeroPoint`, if the product has one.
void write_zero_point(KernelWriter& writer, const Node& product);

}  // namespace inferfuse::cuda
