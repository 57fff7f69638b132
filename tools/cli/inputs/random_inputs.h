#pragma once

#include <cstdint>
#include <span>

#include "inferfuse/model.h"

namespace inferfuse::cli {

/// Floats are standard normal. Integers are 0 or 1, which are valid as indices and as masks. A free dimension is 1.
NamedTensors random_inputs(std::span<const TensorInfo> inputs, std::uint64_t seed);

}  // namespace inferfuse::cli
