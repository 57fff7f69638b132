#include "kernels/cuda/codegen/disk_cache.h"

#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

namespace inferfuse::cuda {
namespace {

std::string checksum(const Digest& key, std::string_view content) { return key.then(content).hex(); }

std::filesystem::path environment_path(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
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
}

}  // namespace inferfuse::cuda
