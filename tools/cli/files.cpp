#include "tools/cli/files.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <optional>
#include <system_error>

#include "tools/cli/reject.h"
#include "tools/cli/signals.h"

namespace inferfuse::cli {
namespace {

namespace fs = std::filesystem;

/// Where the bytes go first. A rename is atomic only within one file system.
fs::path draft_of(const fs::path& file) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(file, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) return file;
  return file.parent_path() / fmt::format(".infer-cli-{}.tmp", getpid());
}

std::string why_unwritable(const fs::path& file) {
  return fmt::format("{}: cannot be written: {}", file.string(), std::generic_category().message(errno));
}

}  // namespace

std::string read_file(const std::filesystem::path& file, std::size_t limit) {
  std::ifstream stream(file, std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> block;
  while (stream && bytes.size() < limit) {
    stream.read(block.data(), static_cast<std::streamsize>(std::min(block.size(), limit - bytes.size())));
    bytes.append(block.data(), stream.gcount());
  }
  if (!stream && !stream.eof()) reject("{}: cannot be read: {}", file.string(), std::generic_category().message(errno));
  return bytes;
}

void check_writable(const fs::path& file) {
  const fs::path draft = draft_of(file);
  // Opening a pipe and closing it again would end its reader.
  std::error_code ignored;
  if (!fs::is_fifo(draft, ignored) && !std::ofstream(draft, std::ios::app)) reject("{}", why_unwritable(file));
  if (draft != file) fs::remove(draft, ignored);
}

void write_file(const fs::path& file, std::string_view bytes) {
  const fs::path draft = draft_of(file);
  // A pipe may never take its bytes.
  std::optional<Writing> writing;
  if (draft != file) writing.emplace();
  std::ofstream stream(draft, std::ios::binary);
  stream << bytes;
  stream.close();
  if (stream && (draft == file || std::rename(draft.c_str(), file.c_str()) == 0)) return;
  const std::string reason = why_unwritable(file);
  if (draft != file) std::remove(draft.c_str());
  throw Error(ErrorKind::failed, reason);
}

}  // namespace inferfuse::cli
