#include "tools/cli/pictures/orientation.h"

#include <array>
#include <utility>

namespace inferfuse::cli {

int exif_orientation(std::span<const std::uint8_t> exif) {
  constexpr std::size_t orientation_tag = 0x0112;
  constexpr std::size_t entry_size = 12;
  constexpr std::size_t value_offset = 8;
  const bool big_endian = !exif.empty() && exif[0] == 'M';
  const auto read = [&](std::size_t offset, std::size_t size) {
    std::size_t value = 0;
    if (offset + size > exif.size()) return value;
    for (std::size_t i = 0; i < size; ++i) value = (value << 8) | exif[offset + (big_endian ? i : size - 1 - i)];
    return value;
  };

  const std::size_t directory = read(4, 4);
  for (std::size_t index = 0; index < read(directory, 2); ++index) {
    const std::size_t entry = directory + 2 + index * entry_size;
    const std::size_t value = read(entry + value_offset, 2);
    if (read(entry, 2) == orientation_tag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

Picture turn_upright(const Picture& picture, int orientation) {
  if (orientation == 1) return picture;
  // Whether the stored rows, and the stored columns, run backwards. From 5 on, rows and columns also change places.
  constexpr std::array reverses_rows = {false, false, true, true, false, true, true, false};
  constexpr std::array reverses_columns = {false, true, true, false, false, false, true, true};
  const bool transposed = orientation >= 5;

  const PictureSize size = transposed ? PictureSize{picture.width(), picture.height()} : picture.size();
  return gather_pixels(size, picture.channels(), [&](std::int64_t y, std::int64_t x) {
    if (transposed) std::swap(y, x);
    return picture.pixel(reverses_rows.at(orientation - 1) ? picture.height() - 1 - y : y,
                         reverses_columns.at(orientation - 1) ? picture.width() - 1 - x : x);
  });
}

}  // namespace inferfuse::cli
