#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>

namespace inferfuse::importer {

/// A file's bytes in memory. They are read on demand, and writing to them leaves the file as it is.
struct MappedFile {
  std::shared_ptr<std::byte> bytes;
  std::size_t size = 0;
};

/// Throws unless `file` is a readable, regular file.
MappedFile map_file(const std::filesystem::path& file);

/// Lets the whole pages among `size` bytes from `offset` on leave the process's memory until they are read again. They
/// must not have been written to. It does nothing to bytes that map_file did not give.
void release_pages(const MappedFile& file, std::size_t offset, std::size_t size);

}  // namespace inferfuse::importer
