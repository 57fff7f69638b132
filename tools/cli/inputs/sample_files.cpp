#include "tools/cli/inputs/sample_files.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <string>

#include "tools/cli/log.h"
#include "tools/cli/pictures/decode.h"
#include "tools/cli/reject.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

namespace fs = std::filesystem;

/// `seen` keeps a link to an enclosing folder from counting files again.
void list_files(const fs::path& folder, std::set<fs::path>& seen, std::vector<fs::path>& files) {
  if (!seen.insert(canonical(folder)).second) return;
  for (const fs::path& entry : std::set<fs::path>(fs::directory_iterator(folder), fs::directory_iterator())) {
    if (entry.filename().string().starts_with('.')) continue;
    if (is_directory(entry)) {
      list_files(entry, seen, files);
    } else if (!is_other(entry)) {
      files.push_back(entry);
    }
  }
}

bool is_sample(const fs::path& file) {
  std::string extension = file.extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (extension == ".npz" || extension == ".npy") return true;
  const bool has_picture_name = extension == ".png" || extension == ".jpg" || extension == ".jpeg";
  if (!has_picture_name) return exists(file) && is_picture(file);
  if (!is_picture(file)) reject("{}: is no PNG or JPEG, despite its name; it may be empty or damaged", file.string());
  return true;
}

}  // namespace

std::vector<fs::path> find_samples(const fs::path& folder) {
  std::vector<fs::path> files;
  try {
    std::set<fs::path> seen;
    list_files(folder, seen, files);
  } catch (const fs::filesystem_error& error) {
    reject("--calibration-dir {}: cannot be read: {}", error.path1().string(), error.code().message());
  }
  std::vector<fs::path> samples;
  std::vector<fs::path> others;
  for (const fs::path& file : files) (is_sample(file) ? samples : others).push_back(file);
  if (samples.empty()) reject("--calibration-dir {}: it has no PNG, JPEG, .npz or .npy file", folder.string());
  if (!others.empty()) {
    note("left out {} of another kind than PNG, JPEG, .npz and .npy, such as {}", count_of(std::ssize(others), "file"),
         others[0].string());
  }
  return samples;
}

}  // namespace inferfuse::cli
