#include "tools/cli/pictures/decode.h"

#include "tools/cli/files.h"

namespace inferfuse::cli {
namespace {

constexpr std::string_view png_magic = "\x89PNG";
constexpr std::string_view jpeg_magic = "\xff\xd8\xff";

}  // namespace

bool is_picture(const std::filesystem::path& file) {
  const std::string start = read_file(file, png_magic.size());
  return start.starts_with(png_magic) || start.starts_with(jpeg_magic);
}

Picture decode_picture(std::string_view bytes) {
  return bytes.starts_with(png_magic) ? decode_png(bytes) : decode_jpeg(bytes);
}

}  // namespace inferfuse::cli
