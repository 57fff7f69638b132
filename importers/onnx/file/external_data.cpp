#include "importers/onnx/file/external_data.h"

#include <algorithm>

#include "graph/support/fail.h"

namespace inferfuse::importer {
namespace {

namespace fs = std::filesystem;

fs::path follow_links(const fs::path& path) {
  std::error_code error;
  fs::path target = fs::canonical(path, error);
  if (error) invalid("cannot read {}: {}; keep it beside the model", path.string(), error.message());
  return target;
}

bool contains(const fs::path& folder, const fs::path& file) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

fs::path locate(const fs::path& model, const fs::path& location) {
  if (location.is_absolute() || std::ranges::find(location, fs::path("..")) != location.end()) {
    invalid("the path must be relative and stay inside the model's folder");
  }
  const fs::path folder = follow_links(model.has_parent_path() ? model.parent_path() : ".");
  fs::path file = follow_links(folder / location);
  // Download caches link both the model and its data into one folder of blobs.
  if (!contains(folder, file) && file.parent_path() != follow_links(model).parent_path()) {
    invalid("a link leads outside the model's folder");
  }
  return file;
}

}  // namespace

const MappedFile& ExternalData::open(const std::string& location) {
  if (const auto known = files_.find(location); known != files_.end()) return known->second;
  if (location.empty() || location.find('\0') != std::string::npos) invalid("its external data has no valid location");
  if (model_.empty()) invalid("its data lies in '{}'; load the model from its file, or build an engine", location);
  return files_[location] = with_context([&] { return fmt::format("external data '{}'", location); },
                                         [&] { return map_file(locate(model_, location)); });
}

}  // namespace inferfuse::importer
