// Cameras store pixels as the sensor saw them, and say in an EXIF tag how to turn them.
#pragma once

#include <cstdint>
#include <span>

#include "tools/cli/pictures/picture.h"

namespace inferfuse::cli {

/// The orientation, 1 to 8, in EXIF data that starts at its TIFF header. It is 1, upright, if none can be read.
int exif_orientation(std::span<const std::uint8_t> exif);

Picture turn_upright(const Picture& picture, int orientation);

}  // namespace inferfuse::cli
