#pragma once

#include <span>
#include <string_view>

#include "inferfuse/model.h"

namespace inferfuse::cli {

/// Null if there is no such input.
const TensorInfo* find_input(std::span<const TensorInfo> inputs, std::string_view name);

/// Throws, with the nearest name, if there is no such input.
const TensorInfo& require_input(std::span<const TensorInfo> inputs, std::string_view name);

/// "'ids', 'mask'".
std::string list_names(std::span<const TensorInfo> inputs);

}  // namespace inferfuse::cli
