#include "tools/cli/pictures/picture.h"

#include <cmath>

#include "tools/cli/reject.h"

namespace inferfuse::cli {

Picture::Picture(PictureSize size, std::int64_t channels) {
  constexpr std::int64_t max_pixels = std::int64_t{1} << 28;
  if (size.height < 1 || size.width < 1 || size.width > max_pixels / size.height) {
    reject("a picture of {}x{} is outside the limits of 1 to {} pixels", size.width, size.height, max_pixels);
  }
  pixels_ = Tensor(DataType::uint8, {size.height, size.width, channels});
  first_ = pixels_.elements<std::uint8_t>().data();
}

Picture to_grey(const Picture& picture) {
  Picture grey(picture.size(), 1);
  for (std::int64_t y = 0; y < picture.height(); ++y) {
    for (std::int64_t x = 0; x < picture.width(); ++x) {
      const std::uint8_t* rgb = picture.pixel(y, x);
      *grey.pixel(y, x) = (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000;
    }
  }
  return grey;
}

Picture crop_centre(const Picture& picture, PictureSize size) {
  if (size.height > picture.height() || size.width > picture.width()) {
    reject("cannot crop {}x{} pixels out of {}x{}; enlarge the picture with --resize", size.width, size.height,
           picture.width(), picture.height());
  }
  // Halves round to even, as in Python.
  const std::int64_t top = std::llrint(static_cast<double>(picture.height() - size.height) / 2);
  const std::int64_t left = std::llrint(static_cast<double>(picture.width() - size.width) / 2);
  return gather_pixels(size, picture.channels(),
                       [&](std::int64_t y, std::int64_t x) { return picture.pixel(top + y, left + x); });
}

}  // namespace inferfuse::cli
