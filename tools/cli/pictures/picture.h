#pragma once

#include <algorithm>
#include <cstdint>

#include "inferfuse/tensor.h"

namespace inferfuse::cli {

struct PictureSize {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const PictureSize&) const = default;
};

/// Rows of 8-bit pixels: grey, or red, green and blue. Copies share their pixels.
class Picture {
 public:
  /// A black picture. Throws if it is larger than any camera's.
  Picture(PictureSize size, std::int64_t channels);

  PictureSize size() const { return {height(), width()}; }
  std::int64_t height() const { return pixels_.shape()[0]; }
  std::int64_t width() const { return pixels_.shape()[1]; }
  std::int64_t channels() const { return pixels_.shape()[2]; }

  /// A pixel's channels. The rest of its row follows them.
  std::uint8_t* pixel(std::int64_t y, std::int64_t x) { return first_ + (y * width() + x) * channels(); }
  const std::uint8_t* pixel(std::int64_t y, std::int64_t x) const { return first_ + (y * width() + x) * channels(); }

 private:
  Tensor pixels_;
  std::uint8_t* first_ = nullptr;
};

/// A picture whose every pixel is copied from where `source(y, x)` points.
template <class Source>
Picture gather_pixels(PictureSize size, std::int64_t channels, const Source& source) {
  Picture result(size, channels);
  for (std::int64_t y = 0; y < size.height; ++y) {
    for (std::int64_t x = 0; x < size.width; ++x) std::copy_n(source(y, x), channels, result.pixel(y, x));
  }
  return result;
}

/// The luma of a colour picture, by ITU-R BT.601 as in Pillow and OpenCV.
Picture to_grey(const Picture& picture);

/// The central part, placed as torchvision's CenterCrop places it. Throws if the picture is smaller.
Picture crop_centre(const Picture& picture, PictureSize size);

}  // namespace inferfuse::cli
