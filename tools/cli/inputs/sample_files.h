#pragma once

#include <filesystem>
#include <vector>

namespace inferfuse::cli {

/// The pictures and tensor files of --calibration-dir, in the order of their names. Data sets keep a folder for each
/// class, so it looks into folders too, linked ones included. Hidden files are left out.
std::vector<std::filesystem::path> find_samples(const std::filesystem::path& folder);

}  // namespace inferfuse::cli
