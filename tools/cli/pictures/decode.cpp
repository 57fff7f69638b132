#include "tools/cli/pictures/decode.h"

#include <algorithm>
#include <array>

#include "tools/cli/files.h"
#include "tools/cli/reject.h"

namespace inferfuse::cli {
namespace {

constexpr std::string_view png_magic = "\x89PNG";
constexpr std::string_view jpeg_magic = "\xff\xd8\xff";

using namespace std::string_view_literals;

struct OtherFormat {
  std::string_view name;
  /// A '?' stands for any byte.
  std::string_view magic;
};

constexpr auto other_formats = std::to_array<OtherFormat>({
    {"WebP", "RIFF????WEBP"},
    {"BMP", "BM????\0\0\0\0"sv},
    {"TIFF", "II*\0"sv},
    {"TIFF", "MM\0*"sv},
    {"TIFF", "II+\0"sv},
    {"TIFF", "MM\0+"sv},
    {"GIF", "GIF8?a"},
    {"AVIF", "????ftypavi"},
    {"HEIF", "????ftyphei"},
    {"HEIF", "????ftypmif1"},
    {"JPEG XL", "\xff\x0a"},
    {"JPEG XL", "????JXL "},
    {"JPEG 2000", "????jP  "},
    {"Netpbm", "P5\n"},
    {"Netpbm", "P6\n"},
});

bool matches(std::string_view start, std::string_view magic) {
  return std::ranges::equal(start.substr(0, magic.size()), magic,
                            [](char byte, char wanted) { return wanted == '?' || byte == wanted; });
}

}  // namespace

bool is_picture(const std::filesystem::path& file) {
  const std::string start = read_file(file, 12);
  for (const auto& [name, magic] : other_formats) {
    if (matches(start, magic))
      reject("{}: is a picture in the format {}; convert it to PNG or JPEG, which are read", file.string(), name);
  }
  return start.starts_with(png_magic) || start.starts_with(jpeg_magic);
}

Picture decode_picture(std::string_view bytes) {
  return bytes.starts_with(png_magic) ? decode_png(bytes) : decode_jpeg(bytes);
}

}  // namespace inferfuse::cli
