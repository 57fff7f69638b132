#pragma once

#include "tools/cli/pictures/picture.h"

namespace inferfuse::cli {

/// Antialiased bicubic resampling, as Pillow's Image.resize does it: that is what most models were trained on.
Picture resize(const Picture& picture, PictureSize size);

}  // namespace inferfuse::cli
