#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "graph/support/hash.h"

namespace inferfuse::cuda {

/// Files named by digests. Entries are published by rename and carry a checksum, so a cache that is shared, damaged,
/// full or read-only costs time and nothing else. Those that were used least recently go before the limit is reached.
class DiskCache {
 public:
  /// An empty path keeps nothing. `limit` is in bytes.
  explicit DiskCache(std::filesystem::path folder, std::uint64_t limit = std::uint64_t{1} << 30)
      : folder_(std::move(folder)), limit_(limit) {}
  /// $INFERFUSE_CACHE_DIR, or else `inferfuse` in the user's cache folder.
  static DiskCache standard();

  std::optional<std::string> find(const Digest& key) const;
  void store(const Digest& key, std::string_view content) const;

 private:
  void trim() const;

  std::filesystem::path folder_;
  std::uint64_t limit_;
};

}  // namespace inferfuse::cuda
