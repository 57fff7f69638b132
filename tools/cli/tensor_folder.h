// The folders of --input-dir and --output-dir, in which each tensor is NAME.npy.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "inferfuse/model.h"

namespace inferfuse::cli {

/// The file name for each tensor's name. Characters outside A-Za-z0-9._- become '_'. Where names then collide, one
/// that needed no change keeps its file, and the others get _2, _3 and so on in the model's order.
std::map<std::string, std::string> npy_file_names(std::span<const TensorInfo> tensors);

/// Creates the folder and its parents, unless it exists.
void create_output_folder(const std::filesystem::path& folder);

void write_outputs(const std::filesystem::path& folder, std::span<const TensorInfo> declared,
                   const NamedTensors& outputs);

}  // namespace inferfuse::cli
