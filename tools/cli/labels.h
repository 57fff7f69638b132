#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace inferfuse::cli {

/// Reads class names, one a line, in UTF-8 or in UTF-16 with a byte order mark. Blank lines at the end are dropped;
/// any other blank line is a class without a name.
std::vector<std::string> read_labels(const std::filesystem::path& file);

}  // namespace inferfuse::cli
