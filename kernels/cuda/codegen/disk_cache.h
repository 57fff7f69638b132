#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "graph/support/hash.h"

namespace inferfuse::cuda {

/// Files named by digests. Entries are published by rename and carry a checksum, so a cache that is shared, damaged,
/// full or read-only costs time and nothing else.
class DiskCache {
 public:
  /// An empty path keeps nothing.
  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}
  /// $INFERFUSE_CACHE_DIR, or else `inferfuse` in the user's cache folder.
  static DiskCache standard();

  std::optional<std::string> find(const Digest& key) const;
  void store(const Digest& key, std::string_view content) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace inferfuse::cuda
