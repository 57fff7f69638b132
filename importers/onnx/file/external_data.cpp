#include "importers/onnx/file/external_data.h"

#include <algorithm>

#include "graph/support/fail.h"

namespace inferfuse::importer {
namespace {

namespace fs = std::filesystem;

/// A model may have a file for each weight, and a process only a thousand that are open.
constexpr std::size_t max_open_files = 64;
/// Rewrites read weights below this size often.
constexpr std::int64_t small_weight = 64 << 10;

fs::path follow_links(const fs::path& path) {
  std::error_code error;
  fs::path target = fs::canonical(path, error);
  if (error) invalid("cannot read {}: {}; keep it beside the model", path.string(), error.message());
  return target;
}

bool contains(const fs::path& folder, const fs::path& file) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// Download caches link a model and its data into one folder of blobs. Hugging Face's, CACHE/REPOSITORY/blobs, may link
/// either one on to CACHE/blobs/ab/ab..., which is named after a hash of its contents.
bool is_blob_of_the_same_cache(const fs::path& model, const fs::path& file) {
  if (file.parent_path() == follow_links(model).parent_path()) return true;
  std::error_code error;
  fs::path link = fs::absolute(model);
  // The chain of links has an end, since it has just been followed.
  while (fs::is_symlink(link, error)) {
    link = link.parent_path() / fs::read_symlink(link, error);
    const fs::path blobs = fs::canonical(link.parent_path(), error);
    if (blobs.filename() != "blobs") continue;
    if (file.parent_path() == blobs) return true;
    const std::string name = file.filename();
    if (name.size() == 64 && name.find_first_not_of("0123456789abcdef") == std::string::npos &&
        file == fs::canonical(blobs.parent_path().parent_path() / "blobs", error) / name.substr(0, 2) / name)
      return true;
  }
  return false;
}

fs::path locate(const fs::path& model, const fs::path& location) {
  if (location.is_absolute() || std::ranges::find(location, fs::path("..")) != location.end()) {
    invalid("the path must be relative and stay inside the model's folder");
  }
  const fs::path folder = follow_links(model.has_parent_path() ? model.parent_path() : ".");
  fs::path file = follow_links(folder / location);
  if (!contains(folder, file) && !is_blob_of_the_same_cache(model, file)) {
    invalid("a link leads outside the model's folder");
  }
  return file;
}

}  // namespace

const FileBytes& ExternalData::open(const std::string& location) {
  latest_ = location;
  if (const auto known = files_.find(location); known != files_.end()) return known->second;
  if (location.empty() || location.find('\0') != std::string::npos) invalid("its external data has no valid location");
  if (model_.empty()) invalid("its data lies in '{}'; load the model from its file, or build an engine", location);
  const auto keep = files_.size() < max_open_files ? FileBytes::Keep::open : FileBytes::Keep::closed;
  return files_[location] = with_context([&] { return fmt::format("external data '{}'", location); },
                                         [&] { return FileBytes::open(locate(model_, location), keep); });
}

ExternalData ExternalData::latest() const { return ExternalData(std::map{std::pair{latest_, files_.at(latest_)}}); }

bool ExternalData::may_keep(std::int64_t bytes) {
  if (bytes < small_weight) return true;
  if (bytes > room_) return false;
  room_ -= bytes;
  return true;
}

}  // namespace inferfuse::importer
