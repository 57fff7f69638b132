#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "graph/support/hash.h"

namespace inferfuse::importer {

/// The bytes of a file, or a part of them. Every read gives what the file held when it was opened, or throws an error
/// that says that it has changed. So nothing is mapped: a mapping would show the new contents, or end the process with
/// SIGBUS. It is thread-safe, and copies share the file.
class FileBytes {
 public:
  /// A file that is kept open may also be deleted, or replaced by a rename. Each takes a file descriptor.
  enum class Keep : bool { closed, open };

  FileBytes() = default;
  /// Throws unless `file` is a readable, regular file.
  static FileBytes open(const std::filesystem::path& file, Keep keep = Keep::open);
  static FileBytes copy_of(std::span<const std::byte> bytes);

  std::size_t size() const { return size_; }
  /// The part must lie inside.
  FileBytes part(std::size_t offset, std::size_t size) const;
  /// Up to `most` bytes from the start.
  FileBytes first(std::size_t most) const { return part(0, most < size_ ? most : size_); }

  /// The bytes in memory. They may be shared, and must not be changed.
  std::shared_ptr<std::byte> read() const;
  std::string text() const;
  void copy_to(std::byte* target) const;
  /// Shows all the bytes in order, and holds only a few at a time.
  void for_each_piece(const std::function<void(std::string_view)>& visit) const;
  /// Digest::then takes this in place of the bytes.
  Digest digest() const;

 private:
  class OpenFile;

  /// One of the two is set, unless there are no bytes.
  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<const OpenFile> file_;
  std::size_t offset_ = 0;
  std::size_t size_ = 0;
};

}  // namespace inferfuse::importer
