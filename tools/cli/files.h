#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace inferfuse::cli {

/// The file's bytes, or the first `limit` of them.
std::string read_file(const std::filesystem::path& file, std::size_t limit = std::string::npos);

/// Throws unless write_file could write there. A file that exists keeps its contents.
void check_writable(const std::filesystem::path& file);

/// Replaces a regular file whole or not at all. A link, a device or a pipe is written through.
void write_file(const std::filesystem::path& file, std::string_view bytes);

}  // namespace inferfuse::cli
