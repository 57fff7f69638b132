#include "kernels/cuda/codegen/disk_cache.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <vector>

namespace inferfuse::cuda {
namespace {

std::string checksum(const Digest& key, std::string_view content) { return key.then(content).hex(); }

std::filesystem::path environment_path(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::uint64_t room_on_disk(std::uint64_t bytes) { return (bytes / 4096 + 1) * 4096; }

/// Whether it is named as an entry or a draft is. The folder may hold a user's other files.
bool is_ours(std::string_view name) {
  constexpr std::size_t digits = 32;
  if (name.size() == digits) return name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  return name.size() > digits + 1 && is_ours(name.substr(0, digits)) && name[digits] == '.' &&
         name.find_first_not_of("0123456789", digits + 1) == std::string_view::npos;
}

}  // namespace

DiskCache DiskCache::standard() {
  if (const char* chosen = std::getenv("INFERFUSE_CACHE_DIR")) return DiskCache(chosen);
  if (const auto caches = environment_path("XDG_CACHE_HOME"); !caches.empty()) return DiskCache(caches / "inferfuse");
  const auto home = environment_path("HOME");
  return DiskCache(home.empty() ? home : home / ".cache/inferfuse");
}

std::optional<std::string> DiskCache::find(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  std::ifstream file(folder_ / key.hex(), std::ios::binary);
  std::string stored_checksum;
  std::ostringstream content;
  if (!std::getline(file, stored_checksum) || !(content << file.rdbuf())) return std::nullopt;
  if (checksum(key, content.view()) != stored_checksum) return std::nullopt;
  std::error_code ignored;
  std::filesystem::last_write_time(folder_ / key.hex(), std::filesystem::file_time_type::clock::now(), ignored);
  return std::move(content).str();
}

void DiskCache::store(const Digest& key, std::string_view content) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  const std::filesystem::path draft = folder_ / (key.hex() + '.' + std::to_string(std::random_device{}()));
  std::ofstream file(draft, std::ios::binary);
  file << checksum(key, content) << '\n' << content;
  file.close();
  if (file) std::filesystem::rename(draft, folder_ / key.hex(), ignored);
  std::filesystem::remove(draft, ignored);
  // Listing the folder is slow, and processes share no counter. Keys are random, so this lists it about 64 times for
  // each limit's worth that they write.
  if (key.low % (limit_ / 64 + 1) < room_on_disk(content.size())) trim();
}

void DiskCache::trim() const {
  struct Entry {
    std::filesystem::path file;
    std::filesystem::file_time_type used;
    std::uint64_t bytes;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder_, error), end; next != end; next.increment(error)) {
    if (!is_ours(next->path().filename().string())) continue;
    const std::uint64_t bytes = next->file_size(error);
    if (!error) entries.push_back({next->path(), next->last_write_time(error), room_on_disk(bytes)});
  }
  std::ranges::sort(entries, std::ranges::greater(), &Entry::used);
  std::uint64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    // The last quarter is for what is written until the next time.
    if (total > limit_ / 4 * 3) std::filesystem::remove(entry.file, error);
  }
}

}  // namespace inferfuse::cuda
