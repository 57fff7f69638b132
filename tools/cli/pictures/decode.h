// Every decoder gives upright 8-bit RGB. Alpha and colour profiles are ignored, as by Pillow's convert("RGB").
#pragma once

#include <filesystem>
#include <string_view>

#include "tools/cli/pictures/picture.h"

namespace inferfuse::cli {

/// Whether the file starts as a PNG or a JPEG does, whatever its name. Throws if it is another kind of picture.
bool is_picture(const std::filesystem::path& file);

/// Decodes a PNG or a JPEG.
Picture decode_picture(std::string_view bytes);
Picture decode_png(std::string_view bytes);
Picture decode_jpeg(std::string_view bytes);

}  // namespace inferfuse::cli
