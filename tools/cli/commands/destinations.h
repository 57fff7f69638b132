#pragma once

#include <filesystem>
#include <span>

#include "tools/cli/arguments.h"

namespace inferfuse::cli {

/// Throws if the command would write over one of `inputs`, under any of that file's names, or write one file twice.
void check_destinations(const Arguments& arguments, const Model& model, std::span<const std::filesystem::path> inputs);

}  // namespace inferfuse::cli
