#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace inferfuse::cli {

/// The file's bytes, or the first `limit` of them.
std::string read_file(const std::filesystem::path& file, std::size_t limit = std::string::npos);

}  // namespace inferfuse::cli
