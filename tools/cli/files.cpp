#include "tools/cli/files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "tools/cli/reject.h"

namespace inferfuse::cli {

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

}  // namespace inferfuse::cli
